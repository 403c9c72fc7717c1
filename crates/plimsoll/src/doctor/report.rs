//! The findings, for a terminal and for a monitor.

use std::process::ExitCode;

use insight::doctor::{Finding, Severity};
use serde_json::{Value, json};

use crate::output::printable;

/// Its number is the exit status, by the convention of Nagios's plug-ins.
#[derive(Clone, Copy)]
pub enum Status {
    Ok,
    Warning,
    Critical,
    Unknown,
}

impl Status {
    fn name(self) -> &'static str {
        ["ok", "warning", "critical", "unknown"][self as usize]
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> ExitCode {
        (status as u8).into()
    }
}

/// Much of its text comes from the server, so none is printed as it is.
pub struct Report {
    pub server: String,
    pub address: String,
    pub findings: Vec<Finding>,
    pub unseen: Vec<String>,
}

fn lines(lines: &[String]) -> impl Iterator<Item = String> {
    lines.iter().map(|line| printable(line))
}

pub fn failure(why: &str) -> Value {
    json!({ "status": Status::Unknown.name(), "error": printable(why) })
}

impl Report {
    pub fn status(&self) -> Status {
        match self.findings.iter().map(|finding| finding.severity).max() {
            Some(Severity::Critical) => Status::Critical,
            Some(Severity::Warning) => Status::Warning,
            Some(Severity::Notice) | None => Status::Ok,
        }
    }

    pub fn text(&self) -> String {
        let count = |severity| self.findings.iter().filter(|finding| finding.severity == severity).count();
        let severities = Severity::ALL.into_iter().rev().filter(|&severity| count(severity) > 0);
        let counts: Vec<_> = severities.map(|severity| format!("{} {}", count(severity), severity.name())).collect();
        let verdict = if counts.is_empty() { "no findings".into() } else { counts.join(", ") };
        let mut all =
            vec![format!("{}: {} at {}: {verdict}", self.status().name().to_uppercase(), self.server, self.address)];
        for finding in &self.findings {
            let (severity, mark) =
                (finding.severity.name().to_uppercase(), if finding.estimated { " (estimated)" } else { "" });
            all.extend([String::new(), format!("{severity} {}{mark}", finding.id), format!("  {}", finding.summary)]);
            all.extend(finding.evidence.iter().map(|line| format!("  - {line}")));
            all.extend((!finding.remedy.is_empty()).then(|| "  In redis-cli:".into()));
            all.extend(finding.remedy.iter().map(|command| format!("      {command}")));
        }
        if !self.unseen.is_empty() {
            all.extend([String::new(), "Not seen".into()]);
            all.extend(self.unseen.iter().map(|line| format!("  - {line}")));
        }
        lines(&all).map(|line| line + "\n").collect()
    }

    pub fn json(&self) -> Value {
        let finding = |finding: &Finding| {
            json!({
                "severity": finding.severity.name(),
                "id": printable(&finding.id),
                "summary": printable(&finding.summary),
                "evidence": Value::from_iter(lines(&finding.evidence)),
                "remedy": Value::from_iter(lines(&finding.remedy)),
                "estimated": finding.estimated,
            })
        };
        json!({
            "status": self.status().name(),
            "server": printable(&self.server),
            "address": printable(&self.address),
            "findings": Value::from_iter(self.findings.iter().map(finding)),
            "unseen": Value::from_iter(lines(&self.unseen)),
        })
    }
}
