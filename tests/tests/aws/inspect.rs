//! What `headcount check` hears of a queue and a group.

use headcount_engine::{Advice, Severity};

use crate::rig::{Rig, assert_says};

const SOUND: &str = "release = 'auto'\n";

async fn advice(rig: &Rig, settings: &str) -> Vec<Advice> {
    let engine = rig.engine(settings);
    let pool = engine.pools().next().unwrap();
    let advice = [pool.queues[0].inspect(&pool.pool).await, pool.fleet.inspect(&pool.pool).await].concat();
    assert_eq!(rig.writes(), [""; 0]);
    advice
}

#[track_caller]
fn only(advice: Vec<Advice>) -> Advice {
    <[Advice; 1]>::try_from(advice).expect("one piece of advice")[0].clone()
}

#[tokio::test]
async fn the_pools_own_settings() {
    let rig = Rig::with_group(2).await;
    assert_eq!(advice(&rig, SOUND).await, []);
    assert_says(
        only(advice(&rig, "").await).problem,
        &["2 of the 2", "billed by the second", "0.4 hours", "238 hours a month"],
    );
    assert_says(only(advice(&rig, &format!("{SOUND}max = 2000")).await).problem, &["MaxSize 1000"]);
    assert_says(only(advice(&rig, &format!("{SOUND}dry_run = true")).await).problem, &["AZRebalance"]);
    let slow = "rule = { kind = 'wait-target', job_time = '5m' }";
    assert_says(only(advice(&rig, slow).await).problem, &["visibility timeout", "30s", "5m"]);
}

#[tokio::test]
async fn whatever_else_steers_the_group() {
    let rig = Rig::with_group(0).await;
    let (client, name) = (rig.autoscaling(), &rig.name);
    rig.tick(&rig.engine("min = 0").with_owner("arn:aws:cloudformation:us-east-1:1:stack/video/f00d")).await;
    rig.proxy.take_calls();
    for policy in ["video-GrowPolicy-X1", "on-cpu"] {
        let request = client.put_scaling_policy().auto_scaling_group_name(name).policy_name(policy);
        request.adjustment_type("ChangeInCapacity").scaling_adjustment(1).send().await.unwrap();
    }
    let schedule =
        client.put_scheduled_update_group_action().auto_scaling_group_name(name).scheduled_action_name("nightly");
    schedule.recurrence("0 0 * * *").desired_capacity(0).send().await.unwrap();
    client.suspend_processes().auto_scaling_group_name(name).scaling_processes("Launch").send().await.unwrap();

    let [launch, policy, action] = &advice(&rig, SOUND).await[..] else { panic!("not three pieces of advice") };
    assert_eq!(launch.severity, Severity::Error);
    assert_says(&launch.problem, &["Launch process"]);
    assert_says(&launch.fix, &["run: aws autoscaling resume-processes"]);
    assert_says(&policy.problem, &["on-cpu"]);
    assert_says(&action.problem, &["nightly"]);
}

#[tokio::test]
async fn signs_that_workers_delete_a_message_before_they_run_it() {
    let mut rig = Rig::with_group(0).await;
    let put = async |metric, value| rig.put_metric("AWS/SQS", metric, ("QueueName", &rig.name), 600, value).await;
    put("NumberOfMessagesDeleted", 40.0).await;
    put("ApproximateNumberOfMessagesNotVisible", 0.0).await;
    let unseen = only(advice(&rig, SOUND).await);
    assert_says(unseen.problem, &["40 messages were deleted", "none was ever seen in flight", "loses that job"]);
    assert_says(unseen.fix, &["task_acks_late"]);
    put("ApproximateNumberOfMessagesNotVisible", 1.0).await;
    assert_eq!(advice(&rig, SOUND).await, []);

    let name = format!("{}-celery", rig.name);
    rig.url = rig.account.create_queue(&name, &[("VisibilityTimeout", "1800")]).await.unwrap();
    assert_says(only(advice(&rig, SOUND).await).problem, &["named after Celery", "visibility timeout"]);
    assert_says(only(advice(&rig, &format!("{SOUND}workers = 'interruptible'")).await).problem, &["cut off"]);
    assert_eq!(advice(&rig, &format!("{SOUND}workers = 'agent'")).await, []);
}
