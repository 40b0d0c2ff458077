//! AWS's Signature Version 4, worked out with none of the client's code.

use ring::{digest, hmac};

use super::Seen;

/// The `ID` of the access key, if `seen` is rightly signed for Bedrock in `eu-west-1` with the secret `secret-ID`.
pub(crate) fn signing_key_id(seen: &Seen) -> Option<&str> {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let hash = |text: &str| hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let authorization = seen.header("authorization")?;
    let id = authorization.strip_prefix("AWS4-HMAC-SHA256 Credential=")?.split('/').next()?;
    let time = seen.header("x-amz-date")?;
    let signed: Vec<_> = seen.headers.iter().filter(|(name, _)| must_be_signed(name)).collect();
    let names = signed.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(";");
    let lines: String = signed.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let request = format!("POST\n{}\n\n{lines}\n{names}\n{}", seen.target.replace('%', "%25"), hash(&seen.text));
    let scope = format!("{}/eu-west-1/bedrock/aws4_request", &time[..8]);
    let key = scope.split('/').fold(format!("AWS4secret-{id}").into_bytes(), sign);
    let signature = hex(&sign(key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&request))));
    let expected = format!("AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}");
    (authorization == expected).then_some(id)
}

fn must_be_signed(header: &str) -> bool {
    header == "host" || header == "content-type" || header.starts_with("x-")
}
