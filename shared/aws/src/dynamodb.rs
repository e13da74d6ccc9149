//! The store in a DynamoDB table, whose partition key is the string `pk` and whose TTL attribute is `expires`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_dynamodb::operation::update_item::UpdateItemError;
use aws_sdk_dynamodb::types::{AttributeValue, KeysAndAttributes, ReturnValue, ReturnValuesOnConditionCheckFailure};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, TryStreamExt, stream};
use headcount_core::{Failure, FailureKind};
use headcount_store::{Item, Store, Update, Updated};

use crate::{Aws, call};

pub const PARTITION_KEY: &str = "pk";
pub const TTL_ATTRIBUTE: &str = "expires";

const GET: &str = "dynamodb:GetItem";
const GET_MANY: &str = "dynamodb:BatchGetItem";
const UPDATE: &str = "dynamodb:UpdateItem";
const DELETE: &str = "dynamodb:DeleteItem";
/// The IAM actions that the scaler calls on the table. An agent needs only `GetItem` and `UpdateItem`.
pub const ACTIONS: &[&str] = &[GET, GET_MANY, UPDATE, DELETE];

const KEYS_PER_CALL: usize = 100;
const MAX_CONCURRENT_CALLS: usize = 8;
/// The waits before asking again for keys that DynamoDB left unprocessed.
const PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(12)).with_max_times(8);

type Attributes = HashMap<String, AttributeValue>;

impl Aws {
    pub fn store(&self, table: &str) -> Arc<dyn Store> {
        Arc::new(Table { aws: self.clone(), name: table.to_owned(), subject: format!("table {table}") })
    }
}

struct Table {
    aws: Aws,
    name: String,
    subject: String,
}

#[async_trait]
impl Store for Table {
    async fn get(&self, keys: &[String]) -> Result<Vec<Item>, Failure> {
        if let [key] = keys {
            let request = self.aws.dynamodb_client().get_item().table_name(&self.name).consistent_read(true);
            let reply = call(GET, &self.subject, request.set_key(Some(key_of(key))).send()).await?;
            return Ok(vec![item(reply.item.unwrap_or_default())]);
        }
        let calls: Vec<_> = keys.chunks(KEYS_PER_CALL).map(|keys| self.get_many(keys)).collect();
        stream::iter(calls).buffered(MAX_CONCURRENT_CALLS).try_concat().await
    }

    async fn update(&self, key: &str, update: &Update) -> Result<Updated, Failure> {
        let mut words = Placeholders::default();
        let change = words.change(update);
        let condition = words.condition(update);
        let request = (self.aws.dynamodb_client().update_item().table_name(&self.name))
            .set_key(Some(key_of(key)))
            .set_update_expression(change)
            .set_condition_expression(condition)
            .set_expression_attribute_names(Some(words.names).filter(|names| !names.is_empty()))
            .set_expression_attribute_values(Some(words.values).filter(|values| !values.is_empty()))
            .return_values(ReturnValue::AllNew)
            .return_values_on_condition_check_failure(ReturnValuesOnConditionCheckFailure::AllOld);
        let updated = |applied, attributes: Option<_>| Updated { applied, item: item(attributes.unwrap_or_default()) };
        call(UPDATE, &self.subject, async {
            match request.send().await {
                Ok(reply) => Ok(updated(true, reply.attributes)),
                Err(error) => match error.as_service_error() {
                    Some(UpdateItemError::ConditionalCheckFailedException(lost)) => {
                        Ok(updated(false, lost.item.clone()))
                    }
                    _ => Err(error),
                },
            }
        })
        .await
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        let request = self.aws.dynamodb_client().delete_item().table_name(&self.name).set_key(Some(key_of(key)));
        call(DELETE, &self.subject, request.send()).await.map(drop)
    }
}

impl Table {
    async fn get_many(&self, keys: &[String]) -> Result<Vec<Item>, Failure> {
        let mut wanted: Vec<Attributes> = keys.iter().map(|key| key_of(key)).collect();
        let mut found = HashMap::new();
        let mut pauses = PAUSES.build();
        loop {
            let asked = KeysAndAttributes::builder().set_keys(Some(wanted)).consistent_read(true).build();
            let request =
                self.aws.dynamodb_client().batch_get_item().request_items(&self.name, asked.map_err(Failure::refused)?);
            let reply = call(GET_MANY, &self.subject, request.send()).await?;
            for mut attributes in reply.responses.unwrap_or_default().into_values().flatten() {
                if let Some(AttributeValue::S(key)) = attributes.remove(PARTITION_KEY) {
                    found.insert(key, item(attributes));
                }
            }
            wanted = reply.unprocessed_keys.unwrap_or_default().into_values().flat_map(|left| left.keys).collect();
            if wanted.is_empty() {
                return Ok(keys.iter().map(|key| found.remove(key).unwrap_or_default()).collect());
            }
            let Some(pause) = pauses.next() else {
                let message =
                    format!("{GET_MANY} on {} kept leaving keys unread; raise its read capacity", self.subject);
                return Err(Failure::new(FailureKind::Throttled, message));
            };
            tokio::time::sleep(pause).await;
        }
    }
}

fn key_of(key: &str) -> Attributes {
    HashMap::from([(PARTITION_KEY.to_owned(), AttributeValue::S(key.to_owned()))])
}

fn item(attributes: Attributes) -> Item {
    let field = |(name, value): (String, _)| match value {
        AttributeValue::S(text) if name != PARTITION_KEY => Some((name, text)),
        _ => None,
    };
    attributes.into_iter().filter_map(field).collect()
}

/// Writes expressions in which no field's name or value stands as text.
#[derive(Default)]
struct Placeholders {
    names: HashMap<String, String>,
    values: Attributes,
}

impl Placeholders {
    fn change(&mut self, update: &Update) -> Option<String> {
        let mut set = Vec::new();
        let mut remove = Vec::new();
        for (field, value) in &update.set {
            match value {
                Some(text) => set.push(self.equals(field, AttributeValue::S(text.clone()))),
                None => remove.push(self.name(field)),
            }
        }
        set.extend(
            update.expires.map(|time| self.equals(TTL_ATTRIBUTE, AttributeValue::N(time.as_second().to_string()))),
        );
        let clauses = [("SET", set), ("REMOVE", remove)].into_iter().filter(|(_, parts)| !parts.is_empty());
        clauses.map(|(verb, parts)| format!("{verb} {}", parts.join(", "))).reduce(|a, b| format!("{a} {b}"))
    }

    fn condition(&mut self, update: &Update) -> Option<String> {
        let tests = update.expect.iter().map(|(field, value)| match value {
            Some(text) => self.equals(field, AttributeValue::S(text.clone())),
            None => format!("attribute_not_exists({})", self.name(field)),
        });
        tests.reduce(|a, b| format!("{a} AND {b}"))
    }

    fn equals(&mut self, field: &str, value: AttributeValue) -> String {
        let placeholder = format!(":v{}", self.values.len());
        let expression = format!("{} = {placeholder}", self.name(field));
        self.values.insert(placeholder, value);
        expression
    }

    fn name(&mut self, field: &str) -> String {
        let placeholder = format!("#n{}", self.names.len());
        self.names.insert(placeholder.clone(), field.to_owned());
        placeholder
    }
}
