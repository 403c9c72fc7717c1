//! The dashboard in a real Chromium. The checks are in `clients/node/chromium.js`.

use super::Site;
use crate::clients::applications::{assert_passes, node_script};
use crate::support::chromium;

#[test]
fn the_dashboard_shows_an_incident_and_keeps_names_as_text() {
    let (browser, site) =
        (chromium(), Site::with("--maxmemory 8mb --maxmemory-policy allkeys-lru --requirepass secret"));
    let libraries = browser.get_envs().find_map(|(_, value)| value).unwrap_or_default();
    let mut script = node_script("chromium", &site.server);
    script.arg(format!("http://localhost:{}/", site.port.number)).arg(browser.get_program()).arg(libraries);
    assert_passes(&mut script, &site.server);
}
