//! What the back ends of one configuration have in common.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use headcount_access::ServerUrl;
use headcount_config::{Endpoint, Pem, Secret, SecretVariables, StateLocation, Variables};
use headcount_core::Failure;
use headcount_store::lock;

use crate::kinds::Registered;
use crate::{ExposeSecret, SecretString, Secrets};

type Shared = HashMap<(TypeId, String), Weak<dyn Any + Send + Sync>>;

/// Secrets, and the clients and rate limits that pools share. Use one for all the pools of a configuration.
#[derive(Clone)]
pub struct Context {
    secrets: Arc<dyn Secrets>,
    pub(crate) state: StateLocation,
    shared: Arc<Mutex<Shared>>,
    pub(crate) registered: Registered,
    #[cfg(feature = "aws")]
    pub(crate) aws: crate::aws::LazyAws,
}

impl Context {
    pub fn new(secrets: Arc<dyn Secrets>, state: &StateLocation) -> Self {
        Self {
            secrets,
            state: state.clone(),
            shared: Arc::default(),
            registered: Registered::default(),
            #[cfg(feature = "aws")]
            aws: Default::default(),
        }
    }

    /// The one `T` of this key, for as long as a back end holds it.
    pub(crate) fn shared<T: Default + Send + Sync + 'static>(&self, key: String) -> Arc<T> {
        let mut shared = lock(&self.shared);
        let slot = shared.entry((TypeId::of::<T>(), key)).or_insert_with(|| Weak::<T>::new());
        let value = slot.upgrade().and_then(|any| any.downcast::<T>().ok()).unwrap_or_default();
        *slot = Arc::<T>::downgrade(&value);
        value
    }

    /// Without its secret a call is never sent, so the failure is always a refusal.
    pub(crate) async fn reveal(&self, secret: &Secret) -> Result<SecretString, Failure> {
        self.secrets.reveal(secret).await.map_err(Failure::refused)
    }

    pub(crate) async fn reveal_any(&self, secret: Option<&Secret>) -> Result<Option<SecretString>, Failure> {
        match secret {
            Some(secret) => self.reveal(secret).await.map(Some),
            None => Ok(None),
        }
    }

    /// Back ends ask on every use, as the secret may have been rotated.
    pub(crate) async fn locate(&self, endpoint: &Endpoint, schemes: &[&str]) -> Result<ServerUrl, Failure> {
        ServerUrl::of(endpoint, schemes, &*self.secrets).await
    }

    pub(crate) async fn pem(&self, pem: Option<&Pem>) -> Result<Option<String>, Failure> {
        Ok(self.reveal_any(pem.map(|pem| &pem.0)).await?.map(|text| text.expose_secret().to_owned()))
    }

    /// The environment that the user asked for.
    pub(crate) async fn variables(&self, plain: &Variables, secret: &SecretVariables) -> Result<Variables, Failure> {
        let mut all = plain.clone();
        for (name, secret) in secret {
            all.insert(name.clone(), self.reveal(secret).await?.expose_secret().to_owned());
        }
        Ok(all)
    }
}

/// A client that is kept until what it was made from, such as a rotated CA, changes.
pub(crate) struct ClientCache<T>(tokio::sync::Mutex<Option<Cached<T>>>);

struct Cached<T> {
    made_from: [Option<String>; 2],
    client: T,
}

impl<T> Default for ClientCache<T> {
    fn default() -> Self {
        Self(tokio::sync::Mutex::new(None))
    }
}

impl<T: Clone> ClientCache<T> {
    pub async fn get(
        &self,
        material: &[Option<String>; 2],
        make: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let mut cache = self.0.lock().await;
        if let Some(cached) = cache.as_ref().filter(|cached| cached.made_from == *material) {
            return Ok(cached.client.clone());
        }
        let client = make.await?;
        *cache = Some(Cached { made_from: material.clone(), client: client.clone() });
        Ok(client)
    }

    pub async fn forget(&self) {
        *self.0.lock().await = None;
    }
}
