//! `template.yaml` with its parameters, conditions and functions worked out, as CloudFormation would.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use headcount_testbed::{Moto, workspace_root};
use regex::{Captures, Regex};
use serde_json::{Value, json};
use serde_norway::Value as Yaml;

use crate::aws::REGION;

#[derive(Clone)]
pub struct Template {
    pub document: Value,
    pub stack_name: String,
    parameters: BTreeMap<String, String>,
    /// What the custom resources have answered, as in `Settings.PoolName`.
    pub attributes: BTreeMap<String, String>,
}

impl Template {
    /// Fails on a parameter that the template lacks, or a value that its constraints refuse.
    pub fn new(stack_name: &str, given: &[(&str, &str)]) -> Result<Self> {
        let text = std::fs::read_to_string(workspace_root().join("template.yaml"))?;
        let document = long_form(serde_norway::from_str(&text)?);
        let declared = document["Parameters"].as_object().context("the template has no parameters")?;
        let mut parameters: BTreeMap<_, _> =
            declared.iter().map(|(name, parameter)| (name.clone(), text_of(&parameter["Default"]))).collect();
        for &(name, value) in given {
            let parameter = declared.get(name).with_context(|| format!("the template has no parameter {name}"))?;
            let listed =
                parameter["AllowedValues"].as_array().is_none_or(|all| all.iter().any(|it| text_of(it) == value));
            let matches = Regex::new(parameter["AllowedPattern"].as_str().unwrap_or_default())?.is_match(value);
            ensure!(listed && matches, "Parameter {name} {}", text_of(&parameter["ConstraintDescription"]));
            parameters.insert(name.to_owned(), value.to_owned());
        }
        Ok(Self { document, stack_name: stack_name.to_owned(), parameters, attributes: BTreeMap::new() })
    }

    pub fn stack_id(&self) -> String {
        arn("cloudformation", &format!("stack/{}/00000000-0000-0000-0000-000000000000", self.stack_name))
    }

    /// A resource's properties, or `None` if its condition is false.
    pub fn properties(&self, id: &str) -> Option<Value> {
        let resource = self.document["Resources"].get(id).unwrap_or_else(|| panic!("the template has no {id}"));
        let exists = resource["Condition"].as_str().is_none_or(|name| self.holds(name));
        exists.then(|| self.resolve(&resource["Properties"]))?
    }

    /// The ids and properties of the resources of one type that exist.
    pub fn all(&self, kind: &str) -> Vec<(&str, Value)> {
        let resources = self.document["Resources"].as_object().into_iter().flatten();
        let of_kind = resources.filter(|(_, resource)| resource["Type"] == kind);
        of_kind.filter_map(|(id, _)| Some((id.as_str(), self.properties(id)?))).collect()
    }

    pub fn output(&self, name: &str) -> String {
        text_of(&self.resolve(&self.document["Outputs"][name]["Value"]).unwrap_or_default())
    }

    /// What every function is given.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let variables = self.resolve(&self.document["Globals"]["Function"]["Environment"]["Variables"]);
        serde_json::from_value(variables.unwrap_or_default()).expect("variables are strings")
    }

    /// What `Ref` gives, or `Fn::GetAtt` for a name with a dot.
    pub fn value_of(&self, name: &str) -> String {
        if let Some(value) = self.parameters.get(name).or(self.attributes.get(name)) {
            return value.clone();
        }
        match (name, name.split_once('.')) {
            ("AWS::StackName", _) => self.stack_name.clone(),
            ("AWS::StackId", _) => self.stack_id(),
            ("AWS::Region", _) => REGION.to_owned(),
            ("AWS::AccountId", _) => Moto::ACCOUNT.to_owned(),
            ("AWS::Partition", _) => "aws".to_owned(),
            (_, Some(("StateTable", "Arn"))) => arn("dynamodb", &format!("table/{}", self.value_of("StateTable"))),
            (_, Some((id, "Arn"))) => arn("resource", &self.value_of(id)),
            (_, Some(_)) => panic!("no custom resource has answered with {name}"),
            (id, None) => {
                let resource = self.document["Resources"].get(id).unwrap_or_else(|| panic!("the template has no {id}"));
                let named = ["TableName", "LogGroupName"].iter().find_map(|key| resource["Properties"].get(key));
                named.and_then(|name| self.resolve(name)).map_or_else(|| id.to_owned(), |name| text_of(&name))
            }
        }
    }

    fn holds(&self, condition: &str) -> bool {
        self.resolve(&self.document["Conditions"][condition]).and_then(|it| it.as_bool()).expect("a condition")
    }

    /// `None` is `AWS::NoValue`.
    fn resolve(&self, value: &Value) -> Option<Value> {
        match value {
            Value::Array(items) => Some(items.iter().filter_map(|item| self.resolve(item)).collect()),
            Value::Object(fields) => match fields.iter().next() {
                Some((name, argument)) if name.starts_with('!') => self.call(name, argument),
                _ => Some(fields.iter().filter_map(|(key, it)| Some((key.clone(), self.resolve(it)?))).collect()),
            },
            plain => Some(plain.clone()),
        }
    }

    fn call(&self, function: &str, argument: &Value) -> Option<Value> {
        if function == "!If" {
            return self.resolve(&argument[if self.holds(&text_of(&argument[0])) { 1 } else { 2 }]);
        }
        let argument = self.resolve(argument)?;
        let truths = || argument.as_array().into_iter().flatten().map(|it| *it == true);
        Some(match function {
            "!Ref" if argument == "AWS::NoValue" => return None,
            "!Ref" | "!GetAtt" => self.value_of(&text_of(&argument)).into(),
            "!Condition" => self.holds(&text_of(&argument)).into(),
            "!Equals" => (text_of(&argument[0]) == text_of(&argument[1])).into(),
            "!Not" => (argument[0] == false).into(),
            "!And" => truths().all(|it| it).into(),
            "!Or" => truths().any(|it| it).into(),
            "!Split" => text_of(&argument[1]).split(&text_of(&argument[0])).collect(),
            "!Sub" => self.substitute(&text_of(argument.get(0).unwrap_or(&argument)), &argument[1]).into(),
            other => panic!("{other} is not modelled"),
        })
    }

    fn substitute(&self, text: &str, own: &Value) -> String {
        let fill = |found: &Captures| match found[1].strip_prefix('!') {
            Some(literal) => format!("${{{literal}}}"),
            None => own.get(&found[1]).map_or_else(|| self.value_of(&found[1]), text_of),
        };
        Regex::new(r"\$\{([^}]+)\}").expect("a valid pattern").replace_all(text, fill).into_owned()
    }
}

pub fn arn(service: &str, resource: &str) -> String {
    format!("arn:aws:{service}:{REGION}:{}:{resource}", Moto::ACCOUNT)
}

/// CloudFormation treats every scalar as text.
pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// As JSON, with `!Ref X` as `{"!Ref": "X"}`.
fn long_form(yaml: Yaml) -> Value {
    match yaml {
        Yaml::Tagged(tagged) => json!({ tagged.tag.to_string(): long_form(tagged.value) }),
        Yaml::Sequence(items) => items.into_iter().map(long_form).collect(),
        Yaml::Mapping(fields) => {
            fields.into_iter().map(|(key, it)| (text_of(&long_form(key)), long_form(it))).collect()
        }
        plain => json!(plain),
    }
}
