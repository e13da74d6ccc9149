//! What Headcount's two Lambda functions share.
