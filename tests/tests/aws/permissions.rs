//! What IAM's simulator is asked. It looks up no tag by itself, and no emulator takes the ones that it is given.

use aws_sdk_autoscaling::types::Tag;
use headcount_tests::aws::{Call, Fault, query_result};

use crate::ecs::with_tasks;
use crate::rig::{Rig, assert_says};

const SIMULATE: &str = "SimulatePrincipalPolicy";

/// Allows what IAM cannot limit to a resource, and whatever is tagged for the stack `media`.
fn by_tag(call: &Call) -> Option<Fault> {
    let context = call.list("ContextEntries");
    let is_tagged = ["aws:ResourceTag/headcount:stack", "media"].iter().all(|part| context.iter().any(|it| it == part));
    let verdict = match is_tagged || call.list("ResourceArns") == ["*"] {
        true => "<EvalDecision>allowed</EvalDecision>",
        false => "<EvalDecision>implicitDeny</EvalDecision>",
    };
    let result = |action| format!("<member><EvalActionName>{action}</EvalActionName>{verdict}</member>");
    let results = String::from_iter(call.list("ActionNames").into_iter().map(result));
    let reply = query_result(SIMULATE, &format!("<EvaluationResults>{results}</EvaluationResults>"));
    (call.action == SIMULATE).then_some(Fault::Reply(reply))
}

async fn refusals(rig: &Rig) -> Vec<headcount_permissions::Refusal> {
    rig.proxy.intercept(by_tag);
    headcount_permissions::simulate(&rig.aws, &rig.config(""), None).await.unwrap().refusals
}

#[tokio::test]
async fn a_policy_with_a_tag_condition_is_judged_by_the_tags_of_the_queue_and_the_group() {
    let rig = Rig::with_group(0).await;
    assert_says(format!("{:?}", refusals(&rig).await), &["sqs:GetQueueAttributes", "autoscaling:SetDesiredCapacity"]);

    let tag = Tag::builder().resource_id(&rig.name).resource_type("auto-scaling-group").key("headcount:stack");
    let request = rig.autoscaling().create_or_update_tags().tags(tag.value("media").propagate_at_launch(false).build());
    request.send().await.unwrap();
    rig.account.aws.sqs_client().tag_queue().queue_url(&rig.url).tags("headcount:stack", "media").send().await.unwrap();
    assert_eq!(refusals(&rig).await, []);
}

#[tokio::test]
async fn a_service_is_judged_by_its_own_arn_and_tags_and_can_do_without_tagging() {
    let (rig, _) = with_tasks(0).await;
    let on_ecs = async || Vec::from_iter(refusals(&rig).await.into_iter().filter(|it| it.action.starts_with("ecs:")));
    let refused = on_ecs().await;
    let refusal = |action: &str| refused.iter().find(|refusal| refusal.action == action).unwrap();
    assert_says(&refusal("ecs:StopTask").resource, &[&format!(":task/{}/", rig.name)]);
    assert_eq!((refusal("ecs:UpdateService").certain, refusal("ecs:TagResource").certain), (true, false));

    let tag = aws_sdk_ecs::types::Tag::builder().key("headcount:stack").value("media").build();
    let request = rig.account.aws.ecs_client().tag_resource().resource_arn(&refusal("ecs:UpdateService").resource);
    request.tags(tag).send().await.unwrap();
    assert_eq!(on_ecs().await, []);
}
