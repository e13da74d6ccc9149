//! The two files that `init` writes. Both say the same: one for the daemon and the commands, one for `sam deploy`.

use toml::Value;

use super::questions::Answers;

pub fn configuration(answers: &Answers) -> String {
    let Answers { pool, stack, queue, group, wait, workers, min, max, slots } = answers;
    let state = match workers.as_str() {
        "agent" => format!("state = \"dynamodb://{stack}-state\"  # where agents report; the stack creates it\n\n"),
        _ => String::new(),
    };
    let is_bare = pool.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let [quoted_pool, queue, group, wait] = [pool, queue, group, wait].map(|text| Value::from(text.as_str()));
    let pool = if is_bare { pool.clone() } else { quoted_pool.to_string() };
    format!(
        "{state}[pools.{pool}]\n\
         queues = [{{ kind = \"sqs\", url = {queue} }}]\n\
         fleet = {{ kind = \"asg\", name = {group} }}\n\
         rule = {{ kind = \"wait-target\", wait = {wait} }}  # 95% of jobs start within this time\n\
         workers = \"{workers}\"\n\
         min = {min}\n\
         max = {max}\n\
         slots = {slots}\n"
    )
}

pub fn sam_config(answers: &Answers, region: Option<&str>) -> String {
    let Answers { pool, stack, queue, group, wait, workers, min, max, slots } = answers;
    let [min, max, slots] = [min, max, slots].map(u32::to_string);
    let parameters = [
        ("Queue", queue),
        ("Group", group),
        ("TargetWait", wait),
        ("Workers", workers),
        ("Min", &min),
        ("Max", &max),
        ("Slots", &slots),
        ("PoolName", pool),
    ];
    let overrides = parameters.map(|(name, value)| format!("{name}=\"{}\"", value.replace('"', "\\\""))).join(" ");
    let region = region.map_or(String::new(), |region| format!("region = {}\n", Value::from(region)));
    format!(
        "version = 0.1\n\n\
         [default.deploy.parameters]\n\
         stack_name = \"{stack}\"\n\
         {region}\
         capabilities = \"CAPABILITY_IAM\"\n\
         resolve_s3 = true\n\
         parameter_overrides = {}\n",
        Value::from(overrides)
    )
}
