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

/// The region and the profile of the deploy, where they are known, each after its name in SAM's settings.
type Target<'a> = [(&'a str, &'a str)];

fn parameters(answers: &Answers) -> [(&'static str, String); 8] {
    let Answers { pool, queue, group, wait, workers, min, max, slots, .. } = answers;
    [
        ("Queue", queue.clone()),
        ("Group", group.clone()),
        ("TargetWait", wait.clone()),
        ("Workers", workers.clone()),
        ("Min", min.to_string()),
        ("Max", max.to_string()),
        ("Slots", slots.to_string()),
        ("PoolName", pool.clone()),
    ]
}

/// SAM splits its parameters at spaces once more, after the shell or TOML has.
fn quoted_for_sam(value: &str) -> String {
    format!("\"{}\"", value.replace('"', "\\\""))
}

pub fn sam_config(answers: &Answers, target: &Target) -> String {
    let overrides = parameters(answers).map(|(name, value)| format!("{name}={}", quoted_for_sam(&value))).join(" ");
    let target: String = target.iter().map(|&(key, value)| format!("{key} = {}\n", Value::from(value))).collect();
    format!(
        "version = 0.1\n\n\
         [default.deploy.parameters]\n\
         stack_name = \"{}\"\n\
         {target}\
         capabilities = \"CAPABILITY_IAM\"\n\
         resolve_s3 = true\n\
         on_failure = \"DELETE\"\n\
         parameter_overrides = {}\n",
        answers.stack,
        Value::from(overrides)
    )
}

/// A line for a shell that says the same as [`sam_config`], and so works without that file. Both delete a stack whose
/// first deploy was refused, as it would stand in the way of the next.
pub fn deploy_command(answers: &Answers, target: &Target) -> String {
    let parameter = |(name, value): (&str, String)| {
        let is_one_word = !value.contains([' ', '"', '\'']);
        format!("{name}={}", shell_words::quote(&if is_one_word { value } else { quoted_for_sam(&value) }))
    };
    let target: String = target.iter().map(|(key, value)| format!(" --{key} {}", shell_words::quote(value))).collect();
    format!(
        "sam deploy --stack-name {}{target} --resolve-s3 --capabilities CAPABILITY_IAM --on-failure DELETE \
         --parameter-overrides {}",
        answers.stack,
        parameters(answers).map(parameter).join(" ")
    )
}
