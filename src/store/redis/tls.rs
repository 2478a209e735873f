//! TLS settings. They are read once, on opening: a worker process may no longer have the right to.

use std::fs;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::url::TlsFiles;

pub(super) fn read_settings(files: &TlsFiles) -> Result<Arc<ClientConfig>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &files.ca {
        Some(path) => read_pem(path, "certificate")?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(
            "there is no certificate to trust: install the system's, or give ca_file".into(),
        );
    }

    #[allow(deprecated, reason = "only for lacking post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots);
    let mut settings = match (&files.certificate, &files.key) {
        (Some(certificate), Some(key)) => builder
            .with_client_auth_cert(
                read_pem(certificate, "certificate")?,
                read_pem(key, "unencrypted private key")?.remove(0),
            )
            .map_err(|error| format!("cert_file and key_file do not work together: {error}"))?,
        _ => builder.with_no_client_auth(),
    };
    // The sessions would be behind a lock, which a forked child could inherit while it is held.
    settings.resumption = Resumption::disabled();
    Ok(Arc::new(settings))
}

/// At least one item. The parser's errors are left out, since they can quote a line of a key.
fn read_pem<T: PemObject>(path: &str, what: &str) -> Result<Vec<T>, String> {
    let bytes = fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    let text = bytes.trim_prefix("\u{feff}".as_bytes());
    let items: Result<Vec<_>, _> = T::pem_slice_iter(text).collect();
    (items.ok().filter(|items| !items.is_empty()))
        .ok_or_else(|| format!("{path} is not a PEM file with a valid {what}"))
}
