//! Where a cloud's requests go. No test here sends one.

use keelwork_models::{Endpoint, Models, ModelsOptions};
use serde_json::json;

async fn url_of(provider: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let models = Models::new().environment(variables.iter().copied()).model(format!("{provider}:m"));
    let client = models.build().await.unwrap();
    client.verify().await.map_err(|error| error.to_string())?;
    Ok(client.providers().await.unwrap().into_iter().find(|it| it.name == provider).unwrap().url)
}

#[tokio::test]
async fn the_built_in_providers_take_their_address_from_the_clouds_usual_variables() {
    let project = ("GOOGLE_CLOUD_PROJECT", "shop");
    let vertex = |host, region| format!("https://{host}.googleapis.com/v1/projects/shop/locations/{region}");
    for (provider, variables, expected) in [
        ("bedrock", &[("AWS_REGION", "eu-west-1")][..], "https://bedrock-runtime.eu-west-1.amazonaws.com".into()),
        ("vertex", &[project], vertex("aiplatform", "global")),
        ("vertex", &[project, ("GOOGLE_CLOUD_LOCATION", "eu")], vertex("aiplatform.eu.rep", "eu")),
        ("vertex", &[project, ("CLOUD_ML_REGION", "us-east5")], vertex("us-east5-aiplatform", "us-east5")),
        ("azure", &[("AZURE_OPENAI_ENDPOINT", "https://a.example/")], "https://a.example/openai/v1".into()),
        ("azure", &[("AZURE_OPENAI_ENDPOINT", "https://a.example/openai/v1")], "https://a.example/openai/v1".into()),
    ] {
        assert_eq!(url_of(provider, variables).await, Ok(expected));
    }
}

#[tokio::test]
async fn a_missing_or_unsafe_address_is_an_error_that_names_the_remedy() {
    for (provider, variables, words) in [
        ("bedrock", &[][..], "AWS_REGION"),
        ("bedrock", &[("AWS_REGION", "elsewhere.example/")], "is not a region"),
        ("vertex", &[], "GOOGLE_CLOUD_PROJECT"),
        ("vertex", &[("GOOGLE_CLOUD_PROJECT", "shop"), ("GOOGLE_CLOUD_LOCATION", "a.example#")], "is not a region"),
        ("azure", &[], "AZURE_OPENAI_ENDPOINT"),
    ] {
        let error = url_of(provider, variables).await.unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn options_that_do_not_fit_the_cloud_are_refused() {
    for (endpoint, words) in [
        (json!({"url": "https://a.example", "region": "eu"}), "`region` does not apply"),
        (json!({"cloud": "azure", "profile": "work"}), "`profile` does not apply"),
        (json!({"cloud": "vertex", "protocol": "openai-chat"}), "does not support `openai-chat`"),
    ] {
        let options: ModelsOptions = serde_json::from_value(json!({"endpoints": {"lab": endpoint}})).unwrap();
        let error = Models::with_options(options).environment([("A", "")]).build().await.unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
}

#[tokio::test]
async fn an_endpoint_with_a_url_inherits_nothing_from_a_clouds_name() {
    let models = Models::new().environment([("AZURE_OPENAI_API_KEY", super::AZURE_KEY)]);
    let client = models.endpoint("azure", Endpoint::new("https://a.example/v1")).build().await.unwrap();
    let providers = client.providers().await.unwrap();
    let azure = providers.iter().find(|provider| provider.name == "azure").unwrap();
    assert_eq!((azure.cloud, &azure.key, &*azure.url), (None, &None, "https://a.example/v1"));
    assert!(client.list_models("vertex").await.unwrap_err().message().contains("`vertex:ID`"));
}
