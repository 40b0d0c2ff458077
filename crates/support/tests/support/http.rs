//! The choice of a proxy, and when certificates are read. Nothing is sent.

use keelwork_support::http::{Connector, Proxies, Url};

fn chosen(variables: &[(&str, &str)], target: &str) -> Result<Option<String>, String> {
    let variable = |name: &str| variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.to_string());
    let proxy = Proxies::from_variables(variable).for_url(&Url::parse(target).unwrap())?;
    Ok(proxy.map(|proxy| format!("{}://{}", proxy.scheme(), proxy.authority())))
}

#[test]
fn each_scheme_has_its_variable_and_all_proxy_serves_the_rest() {
    let variables = [("https_proxy", " secure:3128\n"), ("HTTPS_PROXY", ""), ("ALL_PROXY", "socks5h://any:1080")];
    assert_eq!(chosen(&variables, "https://a.invalid").unwrap().unwrap(), "http://secure:3128");
    assert_eq!(chosen(&variables, "http://a.invalid").unwrap().unwrap(), "socks5h://any:1080");
}

#[test]
fn http_proxy_is_ignored_under_cgi() {
    assert_eq!(chosen(&[("HTTP_PROXY", "proxy"), ("REQUEST_METHOD", "GET")], "http://a.invalid"), Ok(None));
}

#[test]
fn loopback_and_the_exceptions_go_direct() {
    for (exceptions, target, is_direct) in [
        ("", "http://LOCALHOST:1", true),
        ("", "http://[::1]:1", true),
        ("", "http://localhost.invalid", false),
        ("192.0.2.0/24", "http://192.0.2.7", true),
        ("192.0.2.0/24", "http://198.51.100.7", false),
        ("a.invalid, *", "http://192.0.2.7", true),
        ("a.invalid", "https://sub.a.invalid:8443/x", true),
    ] {
        let proxy = chosen(&[("ALL_PROXY", "proxy"), ("NO_PROXY", exceptions)], target).unwrap();
        assert_eq!(proxy.is_none(), is_direct, "{exceptions:?} {target}");
    }
}

#[test]
fn an_unusable_proxy_is_an_error_that_does_not_quote_it() {
    for url in ["ftp://ann:s3cret@proxy", "http://ann:12/s3cret@proxy", "http://ann:s3cret@", "http://s3cret:port"] {
        let error = chosen(&[("HTTP_PROXY", url)], "http://a.invalid").unwrap_err();
        assert!(error.starts_with("`HTTP_PROXY`") && !error.contains("s3cret"), "{error}");
    }
}

#[tokio::test]
async fn roots_are_needed_only_for_tls() {
    let connector = || Connector::direct().with_roots(Some("no-such-file.pem".into()), None);
    let [plain, secure] = ["http", "https"].map(|scheme| Url::parse(&format!("{scheme}://a.invalid")).unwrap());
    connector().client_for(&plain).await.unwrap().build().unwrap();
    assert!(connector().client_for(&secure).await.unwrap_err().contains("no root certificates"));
}
