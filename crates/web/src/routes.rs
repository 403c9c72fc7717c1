//! From a request to its response.

use std::sync::Arc;

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use prometheus_client::encoding::prometheus_text;
use tokio::sync::Semaphore;
use tokio::task;

use crate::access::{Credentials, is_meant_for_us, is_relayed};
use crate::link::{Answer, Failure, Link};
use crate::{Backend, Visitor, dashboard, metrics};

/// Requests that are answered at once in each of two lanes: one for people, and one for monitors.
const LANE_WIDTH: usize = 2;
pub const MAX_LINKS: usize = 2 * LANE_WIDTH;

const STYLE: &str = concat!(include_str!("../assets/page.css"), include_str!("../assets/panels.css"));
const PLAIN: &str = "text/plain; charset=utf-8";
const SHUT_OUT: &str = "This server is in protected mode and has no password, so it serves only its own machine. To \
let others in, set requirepass; or, if nobody untrusted can reach it, set protected-mode to no.";
const FOREIGN: &str =
    "This server does not answer to that host name. If it should, add the name to http-allowed-hosts.";

/// On every response. A page runs only the server's own script, and no other site may embed or keep anything.
const SAFEGUARDS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

type Response = hyper::Response<String>;

#[derive(Clone, Copy)]
enum Route {
    Dashboard,
    Metrics,
    Health,
    Asset { kind: &'static str, text: &'static str },
}

impl Route {
    fn of(path: &str) -> Option<Route> {
        let asset = |kind, text| Route::Asset { kind, text };
        Some(match path {
            "/" => Route::Dashboard,
            "/metrics" => Route::Metrics,
            "/healthz" => Route::Health,
            "/dashboard.css" => asset("text/css; charset=utf-8", STYLE),
            "/dashboard.js" => asset("text/javascript; charset=utf-8", include_str!("../assets/dashboard.js")),
            "/icon.svg" => asset("image/svg+xml", include_str!("../assets/icon.svg")),
            _ => return None,
        })
    }

    fn follow(self, link: &mut Link<'_>, request: &Parts, visitor: &Visitor) -> Answer<Response> {
        let (kind, body) = match self {
            Route::Dashboard => {
                ("text/html; charset=utf-8", dashboard::page(link, request.uri.query().unwrap_or_default(), visitor))
            }
            Route::Metrics => (prometheus_text::CONTENT_TYPE, metrics::scrape(link)?),
            Route::Health => (PLAIN, link.call("PING").map(|_| "ok\n".into())?),
            Route::Asset { kind, text } => (kind, text.into()),
        };
        Ok(response(StatusCode::OK, kind, body))
    }
}

pub struct Site {
    pub backend: Arc<dyn Backend>,
    people: Arc<Semaphore>,
    monitors: Arc<Semaphore>,
}

impl Site {
    pub fn new(backend: Arc<dyn Backend>) -> Site {
        let lane = || Arc::new(Semaphore::new(LANE_WIDTH));
        Site { backend, people: lane(), monitors: lane() }
    }

    pub async fn respond(self: Arc<Self>, request: Parts, visitor: Visitor) -> Response {
        let visitor = Visitor { is_relayed: is_relayed(&request), ..visitor };
        if self.backend.is_shut_out(&visitor) {
            return refusal(StatusCode::FORBIDDEN, SHUT_OUT);
        }
        if !is_meant_for_us(&request, &self.backend.host_patterns()) {
            return refusal(StatusCode::FORBIDDEN, FOREIGN);
        }
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return refusal(StatusCode::METHOD_NOT_ALLOWED, "Nothing can be changed over HTTP.");
        }
        let Some(route) = Route::of(request.uri.path()) else {
            return refusal(StatusCode::NOT_FOUND, "There are /, /metrics and /healthz.");
        };
        let lane = if matches!(route, Route::Metrics | Route::Health) { &self.monitors } else { &self.people };
        // The thread keeps the place, as it goes on even if the connection is closed.
        let place = lane.clone().acquire_owned().await;
        let answer = task::spawn_blocking(move || {
            let (_place, credentials) = (place, Credentials::of(&request));
            Link::with(&*self.backend, &visitor, credentials, |link| route.follow(link, &request, &visitor))
        });
        answer.await.unwrap_or_else(|error| Err(Failure::Broken(error.to_string()))).unwrap_or_else(|failure| {
            let status = match failure {
                Failure::Unauthenticated => StatusCode::UNAUTHORIZED,
                Failure::Denied(_) | Failure::Renamed(_) => StatusCode::FORBIDDEN,
                Failure::Refused(_) | Failure::Broken(_) => StatusCode::SERVICE_UNAVAILABLE,
            };
            refusal(status, &failure.to_string())
        })
    }
}

fn response(status: StatusCode, kind: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let safeguards = SAFEGUARDS.map(|(name, value)| (HeaderName::from_static(name), value));
    let particular = match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, r#"Basic realm="Plimsoll", charset="UTF-8""#)),
        StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "GET, HEAD")),
        _ => None,
    };
    let headers = safeguards.into_iter().chain(particular).chain([(header::CONTENT_TYPE, kind)]);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn refusal(status: StatusCode, why: &str) -> Response {
    response(status, PLAIN, format!("{why}\n"))
}
