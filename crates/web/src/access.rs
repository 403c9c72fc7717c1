//! What a request says of where it is going and who sent it.

use std::net::IpAddr;

use data_encoding::BASE64;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

/// Whether every host that the request names is this server.
///
/// Another site can point its own name at this server's address, and its pages could then read the replies. It cannot
/// do that with an address, and a request that names no host is not a browser's.
pub fn is_meant_for_us(request: &Parts, patterns: &str) -> bool {
    let is_ours = |authority: &Authority| {
        let host = authority.host().trim_end_matches('.');
        let is_listed = |pattern: &str| resp::glob_matches(pattern.as_bytes(), host.as_bytes(), true);
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || patterns.split_whitespace().any(is_listed)
    };
    let mut headers = request.headers.get_all(HOST).iter().map(|host| Authority::try_from(host.as_bytes()));
    headers.all(|host| host.is_ok_and(|host| is_ours(&host))) && request.uri.authority().is_none_or(is_ours)
}

/// Whether a proxy says that it has passed the request on. Where from is not believed, as anybody could write that.
pub fn is_relayed(request: &Parts) -> bool {
    let is_a_proxys =
        |name: &str| ["forwarded", "via", "x-real-ip"].contains(&name) || name.starts_with("x-forwarded-");
    request.headers.keys().any(|name| is_a_proxys(name.as_str()))
}

#[derive(Debug, PartialEq)]
pub struct Credentials {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

impl Credentials {
    /// From Basic authentication. An empty name means the default user.
    pub fn of(request: &Parts) -> Option<Credentials> {
        let (scheme, encoded) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let pair = BASE64.decode(encoded.trim().as_bytes()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let (user, password) = pair.split_at(pair.iter().position(|&byte| byte == b':')?);
        Some(Credentials {
            user: if user.is_empty() { b"default" } else { user }.into(),
            password: password[1..].into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use hyper::Request;

    use super::*;

    fn request(target: &str, header: &str, values: &[&str]) -> Parts {
        let builder = values.iter().fold(Request::get(target), |builder, value| builder.header(header, *value));
        builder.body(()).unwrap().into_parts().0
    }

    #[test]
    fn only_addresses_and_listed_names_are_ours() {
        let is_ours = |target, hosts: &[&str]| is_meant_for_us(&request(target, "host", hosts), "localhost *.svc");
        for host in ["localhost", "LOCALHOST.:80", "127.0.0.1:9121", "[::1]:9121", "cache.svc"] {
            assert!(is_ours("/", &[host]), "{host}");
        }
        for host in ["", "other.test", "localhost.other.test", "127.0.0.1.other.test", "localhost@other.test", "a b"] {
            assert!(!is_ours("/", &[host]), "{host}");
        }
        assert!(is_ours("/", &[]));
        assert!(!is_ours("/", &["localhost", "other.test"]));
        assert!(!is_ours("http://other.test/", &["localhost"]));
    }

    #[test]
    fn a_password_may_hold_colons_and_a_name_may_be_left_out() {
        let of = |value: &str| Credentials::of(&request("/", "authorization", &[value]));
        let expected = Credentials { user: b"default".into(), password: b"a:\xff".into() };
        assert_eq!(of(&format!("basic {}", BASE64.encode(b":a:\xff"))), Some(expected));
        for value in ["Basic", "Basic !", "Basic YQ==", "Bearer YTpi"] {
            assert_eq!(of(value), None, "{value}");
        }
    }
}
