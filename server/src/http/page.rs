//! The web page. Its files hold no data: its scripts log in and use the HTTP API, as any client could.
//! `page/main.js` is where they start.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Even if loaded text did get into the page as markup, it could neither run nor send anything.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// A file of the folder `page`: its path in a URL, its media type and its content.
macro_rules! asset {
    ($name:literal, $kind:literal) => {
        (concat!("/page/", $name), concat!($kind, "; charset=utf-8"), include_str!(concat!("page/", $name)))
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    asset!("page.css", "text/css"),
    asset!("address.js", "text/javascript"),
    asset!("api.js", "text/javascript"),
    asset!("dom.js", "text/javascript"),
    asset!("file_survey.js", "text/javascript"),
    asset!("format.js", "text/javascript"),
    asset!("job.js", "text/javascript"),
    asset!("job_kinds.js", "text/javascript"),
    asset!("jobs.js", "text/javascript"),
    asset!("ledger.js", "text/javascript"),
    asset!("load.js", "text/javascript"),
    asset!("load_state.js", "text/javascript"),
    asset!("loads.js", "text/javascript"),
    asset!("main.js", "text/javascript"),
    asset!("poll.js", "text/javascript"),
    asset!("rejects.js", "text/javascript"),
    asset!("server.js", "text/javascript"),
    asset!("sql.js", "text/javascript"),
    asset!("status.js", "text/javascript"),
    asset!("throughput.js", "text/javascript"),
    asset!("upload.js", "text/javascript"),
    asset!("upload_request.js", "text/javascript"),
    asset!("widgets.js", "text/javascript"),
];

pub(super) fn routes() -> Router {
    FILES.iter().fold(Router::new(), |routes, &(path, kind, content)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(path, get(move || async move { (headers, content) }))
    })
}
