//! A certificate authority, and a certificate from it that is valid for 127.0.0.1 alone.

use std::process::Command;

use tempfile::TempDir;

pub struct Certificates {
    folder: TempDir,
}

impl Certificates {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for request in [
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            "-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ] {
            let output = Command::new("openssl")
                .args("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '))
                .args(request.split_whitespace())
                .current_dir(&folder)
                .output()
                .unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        Self { folder }
    }

    /// The path of `ca.pem`, `cert.pem` or `key.pem`.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Settings for a server that speaks only TLS.
    pub fn settings(&self, require_client_certificate: bool) -> String {
        format!(
            "port 0\ntls-port {{port}}\ntls-ca-cert-file {}\ntls-cert-file {}\ntls-key-file {}\n\
             tls-auth-clients {}",
            self.path("ca.pem"),
            self.path("cert.pem"),
            self.path("key.pem"),
            if require_client_certificate {
                "yes"
            } else {
                "no"
            }
        )
    }
}
