//! The HTTP server: the page, `/metrics`, the diagnosis and the query API.

pub mod api;
mod diagnosis;
mod page;
mod parameters;
mod prometheus;

use std::sync::{Arc, RwLock};

use axum::Router;
use axum::body::Bytes;
use axum::extract::RawQuery;
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use self::api::{Endpoint, Reply};
use self::diagnosis::Diagnosis;
pub use self::diagnosis::ErrorText;
pub use self::prometheus::Prometheus;
use crate::database::Database;
use crate::store::Store;

/// What answers the query API.
pub enum Backend {
    BuiltIn(Arc<RwLock<Store>>),
    Prometheus(Prometheus),
}

pub fn router(database: Arc<Database>, backend: Backend, error_text: ErrorText) -> Router {
    let diagnosis = Arc::new(Diagnosis::new(database.clone(), error_text));
    let diagnose = async move |request: HeaderMap| ([(CACHE_CONTROL, "no-store")], diagnosis.answer(&request).await);
    let metrics = async move || {
        let content_type = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
        (content_type, database.scrape().await.text)
    };
    let mut router = page::router().route("/metrics", get(metrics)).route("/api/diagnosis", get(diagnose));
    let backend = Arc::new(backend);
    for endpoint in [Endpoint::Query, Endpoint::QueryRange, Endpoint::Series] {
        let backend = backend.clone();
        let handler = move |RawQuery(query): RawQuery, body: Bytes| {
            // As in Prometheus, the body's parameters come before the URL's.
            let form = [&body[..], query.unwrap_or_default().as_bytes()].join(&b'&');
            answer(backend, endpoint, form)
        };
        router = router.route(endpoint.path(), get(handler.clone()).post(handler));
    }
    router
}

async fn answer(backend: Arc<Backend>, endpoint: Endpoint, form: Vec<u8>) -> Reply {
    let work = tokio::task::spawn_blocking(move || match &*backend {
        Backend::BuiltIn(store) => api::answer(&store.read().expect("no writer panics"), endpoint, &form),
        Backend::Prometheus(prometheus) => prometheus.forward(endpoint, &form),
    });
    work.await.unwrap_or_else(Reply::internal)
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        (self.status, [(CONTENT_TYPE, "application/json")], self.json).into_response()
    }
}
