//! Which commands need approval. Only the last test runs one.

use std::sync::LazyLock;

use keelwork::{Tool, TurnStatus};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::fixture::Fixture;
use crate::site::Site;

static BASH: LazyLock<Tool> = LazyLock::new(|| {
    let (runtime, site) = (tokio::runtime::Builder::new_current_thread().build().unwrap(), Site::new());
    runtime.block_on(site.workspace().tools()).unwrap().pop().unwrap()
});

fn reason(command: &str) -> Option<String> {
    BASH.approval_rule(&json!({"command": command})).map(|(reason, _)| reason)
}

/// Each line of `commands` is one, with `↵` for a line break inside it.
#[track_caller]
fn check(expected: Option<&str>, commands: &str) {
    let commands = commands.lines().map(|line| line.trim().replace('↵', "\n"));
    let wrong = commands.map(|command| (reason(&command), command)).filter(|(found, _)| match expected {
        Some(expected) => !found.as_ref().is_some_and(|found| found.contains(expected)),
        None => found.is_some(),
    });
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[test]
fn recursive_deletes_are_found_wherever_they_stand() {
    check(
        Some("deletes files recursively"),
        r#"rm -rf build
           /bin/rm build -f -R
           \rm --recursive build
           'r'"m" --rec build
           cd x && A=1 B="2 3" rm -r y
           make || (echo no; rm -fr out)
           if true; then rm -r a; fi
           for d in a b; do rm -r "$d"; done
           clean() { rm -r a; }
           function clean { rm -r a; }
           case $x in a) rm -r a;; esac
           echo "$(rm -r a)"
           echo `rm -r a`
           echo $((1 + $(rm -r a)))
           diff <(rm -r a) b
           echo $((1 << 2))↵rm -r a
           2>/dev/null rm \↵ -r a
           # it's a comment↵rm -r a
           cat <<END↵it's text↵END↵rm -r a
           cat <<END↵$(rm -r a)↵END
           sudo -u root env X=1 timeout 5 rm -r a
           ls | xargs -n 1 rm -rf
           bash -lc 'cd a; rm -r b'
           sh <<'END'↵rm -r a↵END
           echo 'rm -r a' | sh
           eval "rm -r a"
           trap 'rm -rf "$tmp"' EXIT
           ssh -p 22 host rm -r a
           find . -name '*.o' -delete
           find . -exec rm {} +
           find . -exec sh -c 'rm -r "$0"' {} \;
           rsync -a --delete a/ b/
           git clean -fdx"#,
    );
}

#[test]
fn wipes_force_pushes_and_drops_are_found() {
    check(
        Some("wipes"),
        "mkfs.ext4 /dev/sdz1\n sudo dd if=/dev/zero of=/dev/nvme9n1\n cat image >/dev/sdz\n wipefs -a /dev/sdz\n\
         shred notes\n diskutil eraseDisk APFS x disk9",
    );
    check(
        Some("force-pushes"),
        "git push -f\n git -C repo -c a=b push origin main --force\n git push --force-with-lease=main\n\
         git push origin +main\n git push origin :old\n git push -uf origin x\n git push --delete origin x",
    );
    check(Some("discards work"), "git reset --hard HEAD~1");
    check(
        Some("drops"),
        r#"psql -c 'DROP TABLE users'
           mysql -e"drop  database shop"
           sqlite3 app.db "select 1; Drop View v"
           psql --command='truncate users'
           echo "drop schema s cascade" | psql
           cat <<END | psql↵-- don't keep it↵DROP↵TABLE t;↵END
           docker exec db psql -c 'drop index i'
           mongosh --eval 'db.users.drop()'
           redis-cli FLUSHALL
           dropdb shop"#,
    );
    assert!(BASH.approval_rule(&json!({"command": "psql", "stdin": "DROP TABLE t"})).is_some());
    assert!(BASH.approval_rule(&json!({"command": "bash", "stdin": "rm -r a"})).is_some());
}

#[test]
fn commands_that_only_mention_such_things_are_let_through() {
    check(
        None,
        r#"rm -f report.txt
           rm -- -r
           rm a; ls -r
           echo rm -rf /
           echo 'rm -rf $(x)' "rm -r"
           sudo echo rm -r a
           ls # && rm -r a
           grep -rn "DROP TABLE" migrations
           git commit -m "git push --force; rm -rf x"
           git push -u origin feature
           git push --follow-tags
           git push --dry-run -f
           git clean -n
           git rm -r --cached a
           cat >clean.sh <<'END'↵rm -rf $(pwd)↵END
           psql -c "select 'drop table t', truncate(x, 1) from drops"
           dd if=/dev/zero of=blank bs=1M count=1 2>/dev/null
           command -v shred
           docker run --rm -ti image
           cargo test --workspace 2>&1 | tail -n 20"#,
    );
}

#[test]
fn what_is_too_deep_to_read_needs_approval() {
    for command in ["$(".repeat(40_000), "eval ".repeat(15_000), "sudo ".repeat(15_000), "$((".repeat(30_000)] {
        assert!(reason(&command).unwrap().contains("too deeply nested"));
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn no_syntax_after_a_delete_hides_it(rest in r#"([ \n;&|()<>'"`$\\#é{}=-]|sh |<<|\$\(|eval |git ){0,20}"#) {
        let command = format!("rm -r a\n{rest}");
        prop_assert!(reason(&command).is_some());
        // Nor is anything found, or anything stuck or panicking, in syntax alone.
        prop_assert!(reason(&rest).is_none_or(|reason| reason.contains("nested")));
    }
}

#[tokio::test]
async fn a_destructive_command_waits_for_approval_in_this_workspace() {
    let fixture = Fixture::with(&[("build/out", "")]).await;
    let outcome = fixture.session.call("bash", json!({"command": "rm -r build"})).await.unwrap();
    assert!(outcome.status == TurnStatus::Suspended && fixture.has("build"));
    assert_eq!(outcome.approvals[0].workspace.as_deref(), fixture.root.to_str());
    fixture.session.approve(&outcome.approvals[0].approval).await.unwrap();
    assert!(!fixture.has("build"));
}
