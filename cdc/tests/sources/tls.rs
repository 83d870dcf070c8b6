use std::sync::Arc;

use quayside_cdc::Source;
use quayside_types::Zone;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

#[tokio::test]
async fn a_postgres_certificate_is_checked_as_far_as_ssl_mode_says() {
    let [own, other] = ["db.invalid", "other.invalid"]
        .map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring is the only provider")]
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key.into());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("jdbc:postgresql://{}/shop", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            socket.read_u64().await.unwrap();
            socket.write_all(b"S").await.unwrap();
            if let Ok(mut secured) = acceptor.accept(socket).await {
                _ = secured.read(&mut [0; 1024]).await.unwrap();
                secured.write_all(b"E\0\0\0\x0eMreached\0\0").await.unwrap();
            }
        }
    });
    for (mode, root, outcome) in [
        ("require", None, "reached"),
        ("verify-ca", Some(own.cert.pem()), "reached"),
        ("verify-ca", Some(other.cert.pem()), "TLS failed"),
        ("verify-full", Some(own.cert.pem()), "not valid for name"),
    ] {
        let options = [("jdbc_url", url.as_str()), ("user", "u"), ("ssl_mode", mode)];
        let options = options.into_iter().chain(root.as_deref().map(|root| ("ssl_rootcert", root))).collect();
        let error = Source::new("POSTGRES", options, "job", Zone::UTC).unwrap().tables().await.unwrap_err();
        assert!(error.to_string().contains(outcome), "{mode}: {error}");
    }
}
