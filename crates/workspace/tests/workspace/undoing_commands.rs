//! Undo of what the shell changed.

use keelwork_workspace::{Gap, UndoReport};

use crate::fixture::{Fixture, KEY, bash, builder, write};
use crate::site::{Site, assert_has};

/// Every path with its type, mode and target, and each file's checksum.
const DESCRIBE: &str = "find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {} + | sort";

fn gaps(report: &UndoReport) -> Vec<(Option<&str>, Gap)> {
    report.uncovered.iter().map(|it| (it.path.as_deref(), it.reason)).collect()
}

#[tokio::test]
async fn whatever_a_command_did_to_files_links_modes_and_folders_is_taken_back() {
    let fixture =
        Fixture::with(&[("a.csv", "a"), ("b.csv", "b"), ("src/deep/c", "c"), ("run", "r"), ("locked", "l")]).await;
    fixture.host("chmod 750 run; chmod 444 locked; ln -s a.csv link; mkdir empty; ln src/deep/c twin");
    let before = fixture.host(DESCRIBE);
    for command in [
        "rm -f *.csv run link",
        "printf x >a.csv; : >b.csv; mkdir -p new/deep; echo >new/deep/file",
        "mv src lib; echo more >>lib/deep/c; mv a.csv lib/",
        "chmod 600 run; chmod 644 locked; echo x >locked; chmod 444 locked",
        "ln -sf b.csv link; rm run; ln -s a.csv run",
        "rmdir empty; echo >empty; rm a.csv; mkdir a.csv; echo >a.csv/file",
        "printf b >a.csv; touch -r b.csv a.csv",
        "echo '*.csv' >.gitignore; echo x >a.csv; rm b.csv",
    ] {
        fixture.bash(command).await;
        assert_ne!(fixture.host(DESCRIBE), before, "{command}");
        let report = fixture.undo().await.unwrap();
        assert!(report.is_complete(), "{command}: {report:?}");
        assert_eq!(fixture.host(DESCRIBE), before, "{command}");
    }
}

#[tokio::test]
async fn writes_and_commands_of_one_turn_are_taken_back_together() {
    let steps = vec![bash("echo one >>file"), write("file", "two"), bash("mv file moved"), write("file", "three")];
    let (fixture, _) = Fixture::scripted(Site::with(&[("file", "old")]), vec![steps]).await;
    fixture.next_turn().await;
    assert!(fixture.undo().await.unwrap().is_complete());
    assert_eq!((fixture.names(""), fixture.text("file")), (vec!["file".into()], "old".into()));
}

#[tokio::test]
async fn what_the_user_did_between_commands_is_what_comes_back() {
    let fixture = Fixture::with(&[("file", "first"), ("other", "first")]).await;
    fixture.bash("true").await;
    fixture.host("printf later >file; printf later >other; mkdir -p new/deep; printf later >new/deep/file");
    fixture.bash("rm file new/deep/file").await;
    assert_eq!(fixture.undo().await.unwrap().files.len(), 2);
    assert_eq!(["file", "other", "new/deep/file"].map(|name| fixture.text(name)), ["later"; 3]);
}

#[tokio::test]
async fn a_later_process_takes_over_the_copy_and_a_damaged_one_is_made_again() {
    let site = Site::with(&[("file", "0")]);
    let cache = site.home.join(".keelwork/cache/undo");
    for (round, damage) in ["true", "true", "truncate -s -3 */0/index", "truncate -s 0 */0/contents"].iter().enumerate()
    {
        site.put("file", round.to_string());
        site.host(&format!("mkdir -p {0}; cd {0}; {damage}", cache.display()));
        let agent = builder(site.workspace().sandbox(false)).build().await.unwrap();
        let session = agent.session("user", "work").await.unwrap();
        session.call("bash", serde_json::json!({"command": "rm file"})).await.unwrap();
        let fs = std::sync::Arc::new(keelwork_workspace::fs::LocalFileSystem::new(&site.root).unwrap());
        keelwork_workspace::undo(&**agent.steps().sessions(), session.key(), fs).await.unwrap();
        assert_eq!(site.text("file"), round.to_string());
        agent.shutdown(std::time::Duration::from_secs(10)).await.unwrap();
    }
    assert_eq!(site.host("cd ~/.keelwork/cache/undo/*; ls"), "0\nsubject\n");
}

#[tokio::test]
async fn what_is_not_covered_is_named_and_never_removed() {
    let files = [(".gitignore", "*.log\nout/\n"), ("a.log", "a"), ("b.log", "b"), ("out/made", "m"), ("keyed", KEY)];
    let workspace = |site: &Site| site.workspace().sandbox(false).configure(|options| options.max_undo_mib = 16);
    let fixture = Fixture::on(Site::with(&files), |site| builder(workspace(site))).await;
    // A file's clock ticks only every few milliseconds.
    fixture.host("truncate -s 17M large; sleep 0.05");
    fixture.bash("rm a.log keyed; mv b.log b.txt; mv out/made .; echo >>large; echo >new.log").await;
    let report = fixture.undo().await.unwrap();
    let expected = [
        ("a.log", Gap::Ignored),
        ("b.log", Gap::Ignored),
        ("keyed", Gap::Secret),
        ("large", Gap::NoRoom),
        ("b.txt", Gap::MovedIn),
        ("made", Gap::MovedIn),
    ];
    assert_eq!(gaps(&report), expected.map(|(path, gap)| (Some(path), gap)));
    assert!(!report.is_complete() && fixture.has("b.txt") && fixture.has("made"));
    fixture.host(&format!("! grep -r {KEY} ~/.keelwork"));
}

#[tokio::test]
async fn files_that_a_removed_gitignore_uncovers_are_not_taken_for_new_ones() {
    let fixture = Fixture::with(&[(".gitignore", "data/\n"), ("data/kept", "kept")]).await;
    fixture.bash("rm .gitignore").await;
    assert!(fixture.undo().await.unwrap().is_complete());
    assert_eq!([fixture.text(".gitignore"), fixture.text("data/kept")], ["data/\n", "kept"]);

    fixture.bash("rm .gitignore").await;
    fixture.bash("rm data/kept").await;
    assert!(fixture.undo().await.unwrap().is_complete() && fixture.has("data/kept"));
}

#[tokio::test]
async fn a_command_that_could_not_be_recorded_runs_and_undo_says_so() {
    let site = Site::with(&[("../outside/file", "")]);
    let fixture =
        Fixture::on(site, |site| builder(site.workspace().sandbox(false).home(site.outside.join("file/home")))).await;
    assert_has(&fixture.bash("echo >made").await, "[Undo does not cover this command");
    assert_eq!(gaps(&fixture.undo().await.unwrap()), [(None, Gap::NotRecorded)]);
}

#[tokio::test]
async fn more_changes_than_the_kernel_queues_are_all_found() {
    let fixture = Fixture::with(&[("a", ""), ("b", ""), ("last", "old")]).await;
    fixture.bash("for _ in {1..10000}; do echo >>a; echo >>b; done; rm last").await;
    assert!(fixture.undo().await.unwrap().is_complete());
    assert_eq!(["a", "b", "last"].map(|name| fixture.text(name)), ["", "", "old"]);
}

#[tokio::test]
async fn a_loss_inside_an_ignored_folder_is_reported_unless_tools_generate_that_folder() {
    let files = ["data/raw/a", "data/raw/b", "data/old/c", "target/made"].map(|path| (path, "old"));
    let fixture = Fixture::with(&[&files[..], &[(".gitignore", "data\ntarget\n")]].concat()).await;
    fixture.bash("echo new >target/made; echo new >data/raw/new").await;
    assert!(fixture.undo().await.unwrap().is_complete());
    fixture.bash("echo new >data/raw/a; rm data/old/c; rmdir data/old").await;
    assert_eq!(
        gaps(&fixture.undo().await.unwrap()),
        [(Some("data/old"), Gap::Ignored), (Some("data/raw/a"), Gap::Ignored)]
    );
}

#[tokio::test]
async fn undo_never_destroys_all_that_is_left_of_a_file_that_it_cannot_restore() {
    for (steps, holder) in [
        (vec![bash("mkdir new; cp a.log new/copy"), bash("rm a.log")], "new/copy"),
        (vec![bash("mv a.log notes")], "notes"),
    ] {
        let site = Site::with(&[(".gitignore", "*.log\n"), ("a.log", "irreplaceable"), ("notes", "old")]);
        let (fixture, _) = Fixture::scripted(site, vec![steps]).await;
        fixture.next_turn().await;
        let report = fixture.undo().await.unwrap();
        let [(Some("a.log"), Gap::Ignored), (Some(folder), Gap::SetAside)] = gaps(&report)[..] else {
            panic!("{report:?}");
        };
        assert_eq!([fixture.text(format!("{folder}/{holder}")), fixture.text("notes")], ["irreplaceable", "old"]);
        fixture.undo().await.unwrap();
        assert_eq!(fixture.names(""), [".gitignore", folder, "notes"]);
    }
}

#[tokio::test]
async fn a_file_too_large_for_the_journal_comes_back_and_its_copy_goes_with_the_session() {
    let steps = vec![bash("echo more >>large"), bash("mv large small"), bash("echo over >small")];
    let (fixture, _) = Fixture::scripted(Site::with(&[("small", "old")]), vec![steps]).await;
    fixture.host("truncate -s 17M large; echo end >>large; chmod 640 large");
    let before = fixture.host(DESCRIBE);
    fixture.next_turn().await;
    let report = fixture.undo().await.unwrap();
    assert!(report.is_complete(), "{report:?}");
    assert_eq!(fixture.host(DESCRIBE), before);

    let kept = fixture.home.join(".keelwork/undo");
    assert_eq!(fixture.names(&kept).len(), 1);
    fixture.session.remove().await.unwrap();
    assert!(fixture.names(&kept).is_empty());
}

#[tokio::test]
async fn old_content_that_undo_cannot_put_back_is_kept_and_named() {
    let fixture = Fixture::with(&[(".gitignore", "key\n"), ("key", KEY), ("notes", "a week of work")]).await;
    fixture.host("printf work >$'caf\\xe9'");
    fixture.bash("cat key >notes; rm caf*").await;
    let report = fixture.undo().await.unwrap();
    let [(_, Gap::Name), (Some("notes"), Gap::Secret), (Some(folder), Gap::Kept)] = gaps(&report)[..] else {
        panic!("{report:?}");
    };
    assert_eq!(fixture.host(&format!("cd {folder}; cat notes caf*")), "a week of workwork");
}
