//! The HTTP server: the page, `/metrics`, and the query API.

pub mod api;
mod page;
mod parameters;
mod prometheus;

use std::sync::{Arc, RwLock};

use axum::Router;
use axum::body::Bytes;
use axum::extract::RawQuery;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use self::api::{Endpoint, Reply};
pub use self::prometheus::Prometheus;
use crate::database::Database;
use crate::store::Store;

/// What answers the query API.
pub enum Backend {
    BuiltIn(Arc<RwLock<Store>>),
    Prometheus(Prometheus),
}

pub fn router(database: Arc<Database>, backend: Backend) -> Router {
    let metrics = async move || {
        let content_type = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
        (content_type, database.scrape().await.text)
    };
    let mut router = page::router().route("/metrics", get(metrics));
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

async fn answer(backend: Arc<Backend>, endpoint: Endpoint, form: Vec<u8>) -> Response {
    let work = tokio::task::spawn_blocking(move || match &*backend {
        Backend::BuiltIn(store) => api::answer(&store.read().expect("no writer panics"), endpoint, &form),
        Backend::Prometheus(prometheus) => prometheus.forward(endpoint, &form),
    });
    let Reply { status, json } = work.await.unwrap_or_else(Reply::internal);
    (status, [(CONTENT_TYPE, "application/json")], json).into_response()
}
