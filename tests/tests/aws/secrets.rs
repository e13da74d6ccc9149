//! Secrets in SSM and Secrets Manager.

use aws_sdk_ssm::types::ParameterType;
use headcount_config::Secret;
use headcount_core::FailureKind;
use headcount_runtime::ExposeSecret;

use crate::rig::{Rig, assert_says};

#[tokio::test]
async fn secrets_are_decrypted_cached_and_rotated() {
    let rig = Rig::bare().await;
    let (aws, name) = (&rig.account.aws, &rig.name);
    let put = |value| {
        aws.ssm_client()
            .put_parameter()
            .name(name)
            .value(value)
            .r#type(ParameterType::SecureString)
            .overwrite(true)
            .send()
    };
    put("first").await.unwrap();
    aws.secrets_manager_client().create_secret().name(name).secret_string("managed\n").send().await.unwrap();
    let secrets = rig.aws.secrets();
    let reveal = async |secret| secrets.reveal(&secret).await.map(|value| value.expose_secret().to_owned());

    let twice = tokio::join!(reveal(Secret::Ssm(name.clone())), reveal(Secret::Ssm(name.clone())));
    assert_eq!(
        (twice.0.unwrap().as_str(), twice.1.unwrap().as_str(), rig.proxy.count("GetParameter")),
        ("first", "first", 1)
    );
    put("second").await.unwrap();
    rig.advance(60);
    assert_eq!(reveal(Secret::Ssm(name.clone())).await.unwrap(), "second");
    assert_eq!(reveal(Secret::SecretsManager(name.clone())).await.unwrap(), "managed");

    for secret in [Secret::Ssm("/absent".to_owned()), Secret::SecretsManager("/absent".to_owned())] {
        let failure = reveal(secret).await.unwrap_err();
        assert_eq!(failure.kind, FailureKind::Missing);
        assert_says(failure, &["absent"]);
    }
}
