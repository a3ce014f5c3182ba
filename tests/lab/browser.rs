//! The HTML report in a real Chromium.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use crate::programs;
use crate::support::{EKSLIFT, Ran, isolated};

const HOSTILE: &str = "</span><script>document.title='ran'</script><img src=/fetched onerror=alert(1)>";

struct Visit {
    /// The paths asked of the server.
    requests: Vec<String>,
    /// Errors in markup, styles and SVG show here, and so does whatever the page's policy refuses.
    console: Vec<String>,
    dom: String,
}

/// Serves `page` on loopback, where no other name resolves, and opens it.
fn visit(page: &str) -> Visit {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/report.html", listener.local_addr().unwrap());
    let reply = format!("HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}");
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let (sender, reply) = (sender.clone(), reply.clone());
            // Chromium opens connections that it never uses.
            std::thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                if let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) {
                    let _ = sender.send(path.to_owned());
                    let _ = stream.write_all(reply.as_bytes());
                }
            });
        }
    });

    let home = tempfile::tempdir().unwrap();
    let mut chromium = isolated(programs::chromium(), home.path());
    chromium.env("PATH", "/usr/bin:/bin").args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--enable-logging=stderr",
        "--dump-dom",
    ]);
    // It will not start as root with its sandbox.
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let ran = Ran::of(chromium.arg(format!("--user-data-dir={}", home.path().display())).arg(url)).exits(0);
    Visit {
        requests: requests.try_iter().collect(),
        console: ran.stderr.lines().filter(|line| line.contains(":CONSOLE")).map(String::from).collect(),
        dom: ran.stdout,
    }
}

#[test]
fn the_report_opens_in_chromium_with_no_error_and_no_request() {
    let home = tempfile::tempdir().unwrap();
    let bundle = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/bundle-format-1.tar.gz");
    let mut ekslift = isolated(EKSLIFT, home.path());
    let report = Ran::of(ekslift.args(["report", "--bundle", bundle, "--format", "html", "--out", "-"]))
        .exits(0)
        .stdout;

    let Visit { requests, console, dom } = visit(&report);
    assert_eq!((requests, console), (vec!["/report.html".to_owned()], Vec::new()));
    for part in ["<strong>Rolled back</strong>", "class=\"gantt\"", "class=\"plot\"", "&lt;script&gt;"] {
        assert!(dom.contains(part), "no {part} in the page");
    }

    // Were markup ever to get in, the policy would stop it. This also shows that the test would notice.
    let forged = report.replace("CHG-42", HOSTILE);
    let Visit { requests, console, dom } = visit(&forged);
    assert!(requests.len() == 1 && !dom.contains("<title>ran"), "{requests:?}");
    assert!(console.iter().any(|line| line.contains("Content Security Policy")), "{console:?}");
    let Visit { requests, dom, .. } =
        visit(&forged.replace("Content-Security-Policy", "none").replace("onerror", "alt"));
    assert!(requests.contains(&"/fetched".into()) && dom.contains("<title>ran"), "{requests:?}");
}
