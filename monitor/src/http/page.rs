//! The page's files, embedded in the binary.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;

/// The browser loads nothing from elsewhere, and runs no script that is not one of these files.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'";

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../page/", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "advice.js",
    "api.js",
    "chart.js",
    "custom.js",
    "detail.js",
    "dom.js",
    "format.js",
    "graph.js",
    "health.js",
    "history.js",
    "icon.svg",
    "index.html",
    "layout.js",
    "link.js",
    "main.js",
    "model.js",
    "names.js",
    "operators.js",
    "style.css",
    "table.js",
    "targets.js",
    "vendor/uPlot.iife.min.js",
    "vendor/uPlot.min.css",
    "vendor/uPlot.LICENSE",
];

pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let headers = [
            (CONTENT_TYPE, content_type(name)),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        let path = format!("/{}", name.trim_end_matches("index.html"));
        router.route(&path, get((headers, text)))
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}
