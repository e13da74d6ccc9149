//! What the readers of CloudWatch's metrics share.

use aws_sdk_cloudwatch::types::Dimension;

pub fn dimension(name: &str, value: &str) -> Dimension {
    Dimension::builder().name(name).value(value).build()
}
