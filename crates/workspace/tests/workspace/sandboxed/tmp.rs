//! The `/tmp` of a session.

use serde_json::json;

use crate::desk::{Desk, builder};
use crate::site::{Site, assert_has};

#[tokio::test]
async fn it_lasts_for_the_session_is_no_other_sessions_and_is_removed_with_it() {
    let desk = Desk::on(Site::with(&[("draft", "a week")]), |site| builder(site.workspace())).await;
    desk.bash("mv draft /tmp/; mkdir -p /tmp/shut/in; chmod 500 /tmp/shut").await;
    assert_eq!(desk.bash("cat /tmp/draft").await, "a week");
    let other = desk.agent.session("user", "other").await.unwrap();
    assert_has(&other.call("bash", json!({"command": "cat /tmp/draft"})).await.unwrap().reply, "No such file");

    let kept = desk.home.join(".keelwork/tmp");
    assert_eq!(desk.names(&kept).len(), 2);
    desk.session.remove().await.unwrap();
    other.remove().await.unwrap();
    assert!(desk.names(&kept).is_empty());
}

#[tokio::test]
async fn it_is_bounded_and_can_be_emptied_again() {
    let desk = Desk::on(Site::new(), |site| builder(site.workspace().max_memory_mib(16))).await;
    assert_has(&desk.bash("head -c 20M /dev/zero >/tmp/big; sleep 60").await, "Killed: /tmp went over its limit");
    assert_has(&desk.bash("echo more >/tmp/more").await, "this command could write no file");
    desk.bash("test ! -s /tmp/more && rm /tmp/big").await;
    assert_eq!(desk.bash("echo fits >/tmp/more; cat /tmp/more").await, "fits\n");
}
