//! Reads the stack's configuration file from SSM Parameter Store or S3.

use std::io;

use encoding_rs_io::DecodeReaderBytes;
use futures::TryFutureExt;
use headcount_core::Failure;

use crate::{Aws, call};

const GET_OBJECT: &str = "s3:GetObject";

impl Aws {
    /// `location` is `ssm:NAME` or `s3://BUCKET/KEY`. A file of over `most_bytes` is refused unread.
    pub async fn read_config_file(&self, location: &str, most_bytes: usize) -> Result<String, Failure> {
        match (location.strip_prefix("ssm:"), location.strip_prefix("s3://").and_then(|path| path.split_once('/'))) {
            (Some(name), _) => self.read_parameter(name).await,
            (_, Some((bucket, key))) => self.read_object(bucket, key, most_bytes).await,
            _ => Err(Failure::refused("that is no place for a file; give ssm:NAME or s3://BUCKET/KEY")),
        }
    }

    async fn read_parameter(&self, name: &str) -> Result<String, Failure> {
        let request = self.ssm_client().get_parameter().name(name).with_decryption(true);
        let reply = call("ssm:GetParameter", name, request.send()).await?;
        reply.parameter.and_then(|it| it.value).ok_or_else(|| Failure::uncertain("ssm:GetParameter gave no value"))
    }

    async fn read_object(&self, bucket: &str, key: &str, most_bytes: usize) -> Result<String, Failure> {
        // S3 refuses a call to the wrong region, and names the bucket's own.
        let mut home = None;
        let request = self.s3_client().get_object().bucket(bucket).key(key).send().inspect_err(|error| {
            home = error.raw_response().and_then(|reply| reply.headers().get("x-amz-bucket-region")).map(str::to_owned);
        });
        let mut reply = call(GET_OBJECT, key, request).await;
        if let Some(home) = home.filter(|home| self.config().region().is_none_or(|own| own.as_ref() != home)) {
            let request = self.in_region(&home).s3_client().get_object().bucket(bucket).key(key);
            reply = call(GET_OBJECT, key, request.send()).await;
        }
        let reply = reply?;
        if reply.content_length().is_none_or(|length| length.unsigned_abs() > most_bytes as u64) {
            let limit = most_bytes >> 10;
            return Err(Failure::refused(format!("it is larger than {limit} KiB; split the pools between stacks")));
        }
        let bytes = reply.body.collect().await.map_err(Failure::uncertain)?.into_bytes();
        io::read_to_string(DecodeReaderBytes::new(&bytes[..]))
            .map_err(|_| Failure::refused("it is not text; save it as UTF-8"))
    }
}
