//! The `/tmp` of a session.

use serde_json::json;

use crate::fixture::{Fixture, builder};
use crate::site::{Site, assert_has};

#[tokio::test]
async fn it_lasts_for_the_session_is_no_other_sessions_and_is_removed_with_it() {
    let fixture = Fixture::on(Site::with(&[("draft", "a week")]), |site| builder(site.workspace())).await;
    fixture.bash("mv draft /tmp/; mkdir -p /tmp/shut/in; chmod 500 /tmp/shut").await;
    assert_eq!(fixture.bash("cat /tmp/draft").await, "a week");
    let other = fixture.agent.session("user", "other").await.unwrap();
    assert_has(&other.call("bash", json!({"command": "cat /tmp/draft"})).await.unwrap().reply, "No such file");

    let kept = fixture.home.join(".keelwork/tmp");
    assert_eq!(fixture.names(&kept).len(), 2);
    fixture.session.remove().await.unwrap();
    other.remove().await.unwrap();
    assert!(fixture.names(&kept).is_empty());
}

#[tokio::test]
async fn it_is_bounded_and_can_be_emptied_again() {
    let fixture = Fixture::on(Site::new(), |site| builder(site.workspace().max_memory_mib(16))).await;
    assert_has(&fixture.bash("head -c 20M /dev/zero >/tmp/big; sleep 60").await, "Killed: /tmp went over its limit");
    assert_has(&fixture.bash("echo more >/tmp/more").await, "this command could not write any file");
    fixture.bash("test ! -s /tmp/more && rm /tmp/big").await;
    assert_eq!(fixture.bash("echo fits >/tmp/more; cat /tmp/more").await, "fits\n");
}
