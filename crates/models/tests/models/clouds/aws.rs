//! AWS's credentials, and signatures made with them.

use keelwork::hook::ChosenModel;
use keelwork_conformance::rig::code;
use keelwork_core::model::ModelAccount;
use keelwork_models::Client;
use serde_json::json;

use super::{Route, TOKEN, is_redacted};
use crate::conversation::hello;
use crate::provider_rules::signing_key_id;
use crate::server::{Reply, Server};

pub(crate) const KEYS: &[(&str, &str)] =
    &[("AWS_ACCESS_KEY_ID", "AKIDENV"), ("AWS_SECRET_ACCESS_KEY", "secret-AKIDENV")];

/// The access key with which `client` gets an answer from `server`.
async fn key_used(client: &Client, server: &Server) -> String {
    client.reply(hello()).await.unwrap();
    signing_key_id(&server.last()).unwrap().into()
}

fn temporary(id: &str) -> serde_json::Value {
    let secret = format!("secret-{id}");
    json!({
        "Version": 1, "Code": "Success", "AccessKeyId": id, "SecretAccessKey": secret,
        "Token": "session-5e4d3c2b", "SessionToken": "session-5e4d3c2b", "Expiration": "2099-01-01T00:00:00Z",
    })
}

#[tokio::test]
async fn profiles_give_keys_and_a_region_and_one_that_is_named_comes_before_the_environment() {
    let home = tempfile::tempdir().unwrap();
    let keys = |name, id| format!("[{name}]\naws_access_key_id = {id}\naws_secret_access_key = secret-{id}\n");
    std::fs::create_dir(home.path().join(".aws")).unwrap();
    std::fs::write(home.path().join(".aws/credentials"), keys("default", "AKIDOWN") + &keys("work", "AKIDWORK"))
        .unwrap();
    std::fs::write(
        home.path().join(".aws/config"),
        "[default]\nregion = eu-west-1\n[profile work]\nregion = eu-west-1\n",
    )
    .unwrap();
    let server = Route::Bedrock.greeting().await;
    let with_an_api_key = [KEYS, &[("AWS_BEARER_TOKEN_BEDROCK", TOKEN)]].concat();
    for (variables, profile, expected) in [
        (&[][..], None, "AKIDOWN"),
        (&[("AWS_PROFILE", "work")], None, "AKIDWORK"),
        (KEYS, None, "AKIDENV"),
        (&with_an_api_key, Some("work"), "AKIDWORK"),
    ] {
        let variables = [variables, &[("HOME", home.path().to_str().unwrap())]].concat();
        let models = Route::Bedrock.models(&server, &server, &variables).configure(|options| {
            let endpoint = options.endpoints.get_mut("lab").unwrap();
            endpoint.region = None;
            endpoint.profile = profile.map(Into::into);
        });
        let client = models.build().await.unwrap();
        assert_eq!(key_used(&client, &server).await, expected);
        assert!(is_redacted(&client, &format!("secret-{expected}")));
    }
}

#[tokio::test]
async fn a_role_is_assumed_with_a_web_identity_unless_a_profile_is_named() {
    let sts = Server::new(|_, seen| {
        assert!(format!("{}{}", seen.target, seen.text).contains("from-the-cluster"));
        let (action, id) = ("AssumeRoleWithWebIdentity", "AKIDPOD");
        let credentials = format!(
            "<Credentials><AccessKeyId>{id}</AccessKeyId><SecretAccessKey>secret-{id}</SecretAccessKey>\
             <SessionToken>session-5e4d3c2b</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration></Credentials>"
        );
        Reply::new(200, format!("<{action}Response><{action}Result>{credentials}</{action}Result></{action}Response>"))
    });
    let sts = sts.await;
    let folder = tempfile::tempdir().unwrap();
    let [config, token] = ["config", "token"].map(|name| folder.path().join(name));
    let role = "arn:aws:iam::123456789012:role/agents";
    let keys = "aws_access_key_id = AKIDOWN\naws_secret_access_key = secret-AKIDOWN";
    let profiles = format!("[profile own]\n{keys}\n[profile role]\nrole_arn = {role}\nsource_profile = own\n");
    std::fs::write(&config, profiles).unwrap();
    std::fs::write(&token, "from-the-cluster").unwrap();
    let sts_url = format!("http://{}", sts.address);
    let variables = [
        ("AWS_ENDPOINT_URL_STS", &*sts_url),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_CONFIG_FILE", config.to_str().unwrap()),
        ("AWS_ROLE_ARN", role),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", token.to_str().unwrap()),
    ];
    let server = Route::Bedrock.greeting().await;
    let proxy = Server::replying([Reply::error(403, "no")]).await;
    for (profile, expected) in [(None, Some("AKIDPOD")), (Some("role"), None), (Some("missing"), None)] {
        let models = Route::Bedrock.models(&server, &proxy, &variables);
        let models = models.configure(|it| it.endpoints.get_mut("lab").unwrap().profile = profile.map(Into::into));
        let reply = models.build().await.unwrap().reply(hello()).await;
        let used = reply.is_ok().then(|| signing_key_id(&server.last()).unwrap().to_owned());
        assert_eq!(used.as_deref(), expected, "{reply:?}");
    }
    // A profile's role is asked of AWS's own host, whatever the variables say, so the proxy stops it.
    let asked: Vec<_> = proxy.seen().into_iter().map(|seen| seen.target).collect();
    assert_eq!(asked, ["sts.eu-west-1.amazonaws.com:443"]);
}

#[tokio::test]
async fn the_token_of_an_sso_login_is_exchanged_for_a_roles_keys() {
    let keys = json!({
        "accessKeyId": "AKIDSSO", "secretAccessKey": "secret-AKIDSSO", "sessionToken": "session-5e4d3c2b",
        "expiration": 4_070_908_800_000_u64,
    });
    let portal = Server::replying([Reply::new(200, json!({"roleCredentials": keys}))]).await;
    let home = tempfile::tempdir().unwrap();
    let cache = home.path().join(".aws/sso/cache");
    std::fs::create_dir_all(&cache).unwrap();
    let profile = "[default]\nsso_session = shop\nsso_account_id = 123456789012\nsso_role_name = agents\n";
    let session = "[sso-session shop]\nsso_region = eu-west-1\nsso_start_url = https://shop.example/start\n";
    std::fs::write(home.path().join(".aws/config"), [profile, session].concat()).unwrap();
    let login = json!({"accessToken": "login-3c2b1a09", "expiresAt": "2099-01-01T00:00:00Z"});
    // The file's name is the SHA-1 of the session's.
    std::fs::write(cache.join("5042d146667518a1a5017644946b8650aafca44c.json"), login.to_string()).unwrap();

    let server = Route::Bedrock.greeting().await;
    let variables = [("HOME", home.path().to_str().unwrap()), ("AWS_SSO_ENDPOINT", &portal.url())];
    let client = Route::Bedrock.models(&server, &server, &variables).build().await.unwrap();
    assert_eq!(key_used(&client, &server).await, "AKIDSSO");
    assert_eq!(portal.last().header("x-amz-sso_bearer_token"), Some("login-3c2b1a09"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_profiles_program_gives_credentials() {
    let home = tempfile::tempdir().unwrap();
    let [config, output] = ["config", "output"].map(|name| home.path().join(name));
    std::fs::write(&output, temporary("AKIDPROCESS").to_string()).unwrap();
    std::fs::write(&config, format!("[default]\ncredential_process = /bin/cat {}\n", output.display())).unwrap();
    let server = Route::Bedrock.greeting().await;
    let models = Route::Bedrock.models(&server, &server, &[("AWS_CONFIG_FILE", config.to_str().unwrap())]);
    assert_eq!(key_used(&models.build().await.unwrap(), &server).await, "AKIDPROCESS");
}

#[tokio::test]
async fn a_container_or_an_instance_gets_its_role_once_and_past_any_proxy() {
    let server = Route::Bedrock.greeting().await;
    let proxy = Server::replying([Reply::error(502, "No")]).await;
    let metadata = Server::new(|_, seen| match seen.target.as_str() {
        "/latest/api/token" => Reply::new(200, "imds-token"),
        "/latest/meta-data/iam/security-credentials/" => Reply::new(200, "web"),
        "/latest/meta-data/iam/security-credentials/web" => Reply::new(200, temporary("AKIDINSTANCE")),
        _ => Reply::new(200, temporary("AKIDTASK")),
    });
    let metadata = metadata.await;
    let address = format!("http://{}", metadata.address);
    let proxy_address = proxy.address.to_string();
    let container = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*address), ("HTTP_PROXY", &*proxy_address)];
    let instance = [("AWS_EC2_METADATA_SERVICE_ENDPOINT", &*address), ("AWS_EC2_METADATA_DISABLED", "false")];
    for (variables, expected) in [(&container, "AKIDTASK"), (&instance, "AKIDINSTANCE")] {
        let client = Route::Bedrock.models(&server, &metadata, variables).build().await.unwrap();
        assert_eq!(key_used(&client, &server).await, expected);
        let asked = metadata.seen().len();
        assert_eq!(key_used(&client, &server).await, expected);
        assert_eq!((metadata.seen().len(), proxy.seen().len()), (asked, 0));
        assert_eq!(server.last().header("x-amz-security-token"), Some("session-5e4d3c2b"));
        assert!(is_redacted(&client, "session-5e4d3c2b") && is_redacted(&client, &format!("secret-{expected}")));
    }
}

#[tokio::test]
async fn an_api_key_comes_before_the_chain() {
    let server = Route::Bedrock.greeting().await;
    let variables = [KEYS, &[("AWS_BEARER_TOKEN_BEDROCK", TOKEN)]].concat();
    Route::Bedrock.models(&server, &server, &variables).build().await.unwrap().reply(hello()).await.unwrap();
    assert_eq!(server.last().header("authorization"), Some(&*format!("Bearer {TOKEN}")));
}

#[tokio::test]
async fn a_tenants_server_gets_the_tenants_key_and_never_the_machines_credentials() {
    let house = Route::Bedrock.greeting().await;
    let tenants = Server::replying([Reply::error(403, "No")]).await;
    let mut account = ModelAccount::new(format!("lab:{}", Route::Bedrock.id()), "key-of-acme");
    account.url = Some(format!("http://{}", tenants.address));
    let agent = keelwork::standard().plugin(Route::Bedrock.models(&house, &house, KEYS));
    let agent = agent.owner_model(move |_| std::future::ready(Ok(ChosenModel::Account(account.clone()))));
    let agent = agent.build().await.unwrap();
    assert_eq!(code(agent.session("acme", "talk").await.unwrap().turn("Hi").await), "model.auth");
    assert_eq!(tenants.last().header("authorization"), Some("Bearer key-of-acme"));
    assert_eq!((tenants.seen().len(), house.seen().len()), (1, 0));
}

#[tokio::test]
async fn with_no_credentials_or_no_region_nothing_is_sent_and_the_error_says_what_to_set() {
    let server = Route::Bedrock.greeting().await;
    let error = Route::Bedrock.models(&server, &server, &[]).build().await.unwrap().reply(hello()).await.unwrap_err();
    assert!(error.code() == "model.auth" && error.message().contains("AWS_BEARER_TOKEN_BEDROCK"), "{error}");
    let models = Route::Bedrock.models(&server, &server, KEYS);
    let client = models.configure(|it| it.endpoints.get_mut("lab").unwrap().region = None).build().await.unwrap();
    assert!(client.reply(hello()).await.unwrap_err().message().contains("AWS_REGION"));
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn an_error_that_quotes_the_session_token_is_redacted_and_the_same_keys_are_not_tried_twice() {
    let server = Server::new(|_, seen| Reply::new(403, json!({"message": format!("It should be {:?}", seen.headers)})));
    let server = server.await;
    let metadata = Server::replying([Reply::new(200, temporary("AKIDTASK"))]).await;
    let models = Route::Bedrock.models(&server, &metadata, &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &metadata.url())]);
    let error = models.build().await.unwrap().reply(hello()).await.unwrap_err();
    assert!(error.message().contains("[redacted]") && !error.message().contains("session-5e4d"), "{error}");
    assert_eq!((server.seen().len(), metadata.seen().len()), (1, 2));
}
