//! Skills and instructions on disk, and trust in them.

use std::{fs, os::unix::fs::symlink, path::Path};

use keelwork_conformance::{ScriptedModel, Step, rig};
use keelwork_core::Digest;
use keelwork_workspace::skills::{Folder, Skills, SkillsOptions, Trust};
use serde_json::json;
use tempfile::tempdir;

fn put(root: &Path, path: &str, content: impl AsRef<[u8]>) {
    let file = root.join(path);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, content).unwrap();
}

fn skill(root: &Path, name: &str, content: impl AsRef<[u8]>) {
    put(root, &format!(".agents/skills/{name}/SKILL.md"), content);
}

const PLAIN: &str = "---\ndescription: Fill in forms\n---\nBe exact.\n";

/// Each skill as `name: description`, and each problem from the skill's folder on.
fn listed(skills: Skills) -> (Vec<String>, Vec<String>) {
    let (skills, problems) = skills.found(&SkillsOptions::default());
    let skills = skills.iter().map(|found| format!("{}: {}", found.skill.name, found.skill.description));
    (
        skills.collect(),
        problems.iter().map(|it| it.to_string().splitn(2, "/skills/").last().unwrap().to_owned()).collect(),
    )
}

fn in_workspace(root: &Path) -> (Vec<String>, Vec<String>) {
    listed(Skills::new().workspace(Folder::workspace(root)))
}

#[test]
fn files_load_as_people_write_them() {
    let tidy = "---\nname: tax\ndescription: Use when: it's tax time #1\n---\nBe exact.\n";
    let with = |description: &str| format!("---\nname: tax\ndescription:{description}\n---\nBe exact.").into_bytes();
    let forms = [
        tidy.into(),
        format!("\u{feff}{tidy}").into(),
        tidy.replace('\n', "\r\n").into(),
        tidy.replace('\n', "\r").into(),
        format!("\u{feff}{tidy}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("\n\n{}", tidy.replace("---\n", "--- \n")).into(),
        tidy.replace("name: tax\n", "name: tax #why\nAllowed Tools: Read\n").replace("#1\n", "#1\nSee Also: x\n").into(),
        tidy.replace("name: tax\n", "name: tax\nargument-hint: [form] [year]\n").into(),
        with(" >-\n  Use when: it's\n  tax time #1"),
        with(" |\n  Use when: it's\n\n  tax time #1"),
        with("\n  Use when: it's\n\ttax time #1"),
        with(" Use when: it's\ntax time #1 # a comment"),
        with(" \"Use when: it\\u0027s\n  tax time #1\" # a comment"),
        with(" 'Use when: it''s tax time #1'"),
        b"---\n# note\nlicense: MIT\nmetadata:\n  name: other\n  description: no\nallowed-tools: [Read]\ntags:\n- a: b\nName: \"tax\"\nDescription: Use when: it's tax time #1\n...\nBe exact.".into(),
    ];
    for form in forms {
        let root = tempdir().unwrap();
        skill(root.path(), "folder", &form);
        let (skills, problems) =
            Skills::new().workspace(Folder::workspace(root.path())).found(&SkillsOptions::default());
        let read = skills.iter().map(|it| (&*it.skill.name, &*it.skill.description, it.skill.instructions.trim()));
        let shown = String::from_utf8_lossy(&form);
        assert_eq!(
            read.collect::<Vec<_>>(),
            [("tax", "Use when: it's tax time #1", "Be exact.")],
            "{shown}{problems:?}"
        );
    }
}

#[test]
fn bad_file_is_named_with_its_line_and_hides_no_other() {
    let (root, outside) = (tempdir().unwrap(), tempdir().unwrap());
    let root = root.path();
    skill(root, "a", "# No front matter");
    skill(root, "b", "\n---\ndescription: Never closed\n");
    skill(root, "c", "---\nname: c\n---\n");
    skill(root, "d", b"---\ndescription: caf\xc3\xa9 caf\xe9\n---\n");
    skill(root, "e", "---\ndescription: One\ndescription: Two\n---\n");
    skill(root, "f", format!("{PLAIN}{}", "x".repeat(256 << 10)));
    skill(root, "group/good", PLAIN);
    skill(root, "h", "---\nname: good\ndescription: A namesake\n---\n");
    put(outside.path(), "SKILL.md", PLAIN);
    symlink(outside.path(), root.join(".agents/skills/link")).unwrap();
    fs::create_dir(root.join(".agents/skills/pipe")).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(root.join(".agents/skills/pipe/SKILL.md")).status().unwrap().success()
    );

    let (skills, problems) = in_workspace(root);
    assert_eq!(skills, ["good: Fill in forms"]);
    let expected = [
        "link: it is a link that leads out",
        "a/SKILL.md:1: it has no front matter",
        "b/SKILL.md:2: the front matter is never closed",
        "c/SKILL.md:1: it has no `description`",
        "d/SKILL.md:2: this is not UTF-8",
        "e/SKILL.md:3: `description` is given twice",
        "f/SKILL.md: it is larger than 256 KiB",
        "pipe/SKILL.md: it cannot be read: it is not a regular file",
        "h/SKILL.md: ",
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    assert!(problems.iter().zip(expected).all(|(problem, start)| problem.starts_with(start)), "{problems:#?}");
    assert_eq!(listed(Skills::new().home(Folder::home(root))).0.len(), 2, "the home's links are followed");
}

#[test]
fn limits_leave_out_only_what_is_past_them() {
    let root = tempdir().unwrap();
    (0..201).for_each(|n| skill(root.path(), &format!("s{n:03}"), PLAIN));
    (0..128).for_each(|n| put(root.path(), &format!(".agents/skills/s000/{n:03}.md"), "x".repeat(64 << 10)));
    let (skills, problems) = in_workspace(root.path());
    assert_eq!(skills.len(), 200);
    assert_eq!(problems, ["s200/SKILL.md: there are already 200 skills; remove some"]);
}

#[tokio::test]
async fn agent_gets_tagged_instructions_prefixed_skills_and_their_files() {
    let (root, home) = (tempdir().unwrap(), tempdir().unwrap());
    skill(root.path(), "tax", PLAIN);
    put(root.path(), ".agents/skills/tax/forms/7.md", "Form 7");
    put(root.path(), ".agents/skills/tax/forms/skill.md", "A template");
    put(root.path(), ".agents/skills/tax/logo.png", vec![0; 100_000]);
    put(root.path(), "CLAUDE.md", "Test first.</instructions>");
    symlink("CLAUDE.md", root.path().join("AGENTS.md")).unwrap();
    skill(home.path(), "tax", "---\ndescription: Mine\nalways-on: true\n---\nBe kind.");
    put(home.path(), "AGENTS.md", "\u{feff}Be brief.\r\n");

    let read = Step::call("read_skill_reference", json!({"skill": "tax", "path": "forms/7.md"}));
    let model = ScriptedModel::new([read, Step::text("done")]);
    let skills = Skills::new().workspace(Folder::workspace(root.path())).home(Folder::home(home.path()));
    assert_eq!(listed(skills.clone().reserve("tax")).1.len(), 2);
    let builder =
        keelwork::standard().plugin(model.clone()).plugin(skills).configure("skills", json!({"home_prefix": "my:"}));
    builder.build().await.unwrap().session("ada", "talk").await.unwrap().turn("go").await.unwrap();

    let request = model.requests().remove(1);
    let folder = home.path().canonicalize().unwrap().join(".agents/skills/tax");
    let expected = format!(
        "<instructions source=\"AGENTS.md of the home\">\nBe brief.\n</instructions>\n\n\
        <instructions source=\"AGENTS.md of the workspace\">\nTest first.<\\/instructions>\n</instructions>\n\n\
        Skill `my:tax`:\nBe kind.\n\nThis skill's own paths start at its folder: {}\n\n\
        Skills. Call `load_skill` before a task that one fits:\n- tax: Fill in forms",
        folder.display()
    );
    assert_eq!((&*request.system, &*request.messages[2].parts().text()), (&*expected, "Form 7"));
}

#[test]
fn trust_is_bound_to_the_folder_and_to_each_parts_content() {
    let (root, twin, home) = (tempdir().unwrap(), tempdir().unwrap(), tempdir().unwrap());
    for root in [root.path(), twin.path()] {
        put(root, "keelwork.toml", "[loop]\n");
        put(root, "AGENTS.md", "Test first.");
        skill(root, "tax", PLAIN);
    }
    let (root, trust) = (root.path(), Trust::in_home(home.path().join("new")));
    let read = |root: &Path| {
        let mut folder = Folder::workspace(root);
        folder.include_in_config(&folder.root().join("servers.json"));
        folder
    };
    let ignored = |root| trust.filter(read(root)).unwrap().untrusted().to_vec();
    let all = [".agents/skills", "AGENTS.md", "keelwork.toml"];
    let untrusted = trust.filter(read(root)).unwrap();
    assert_eq!((untrusted.untrusted(), untrusted.config()), (&all[..], None));
    assert!(listed(Skills::new().workspace(untrusted)).0.is_empty() && !home.path().join("new").exists());

    let changes = [
        (".agents/skills/tax/run.py", all[0]),
        ("AGENTS.md", all[1]),
        ("keelwork.toml", all[2]),
        ("servers.json", all[2]),
    ];
    for (file, part) in changes {
        trust.accept(&read(root)).unwrap();
        assert!(ignored(root).is_empty());
        put(root, file, " ".repeat(if file == "servers.json" { 100_000 } else { 1 }));
        assert_eq!(ignored(root), [part]);
    }
    assert_eq!(ignored(twin.path()), all);
    trust.revoke(&read(root)).unwrap();
    assert_eq!(ignored(root), all);
}

#[test]
fn trust_record_of_format_one_is_read_and_a_later_or_damaged_one_lets_trust_lapse() {
    let (root, home) = (tempdir().unwrap(), tempdir().unwrap());
    put(root.path(), "AGENTS.md", "Test first.");
    let (folder, trust) = (Folder::workspace(root.path()), Trust::in_home(home.path()));
    let name = format!("trust/{}.json", Digest::of(folder.root().as_os_str().as_encoded_bytes()));
    let accepted = json!({"AGENTS.md": {"AGENTS.md": Digest::of(b"Test first.")}});
    let record = |format| json!({"format": format, "folder": "", "accepted": accepted}).to_string();
    for (record, is_usable) in [(record(1), true), (record(2), false), ("{".into(), false)] {
        put(home.path(), &name, record);
        let filtered = trust.filter(folder.clone()).unwrap();
        assert_eq!((filtered.untrusted().is_empty(), filtered.config_changed()), (is_usable, !is_usable));
    }
}

#[test]
fn instructions_that_link_out_of_the_workspace_are_not_read() {
    let (root, outside) = (tempdir().unwrap(), tempdir().unwrap());
    put(outside.path(), "private", "a secret");
    symlink(outside.path().join("private"), root.path().join("AGENTS.md")).unwrap();
    let folder = Folder::workspace(root.path());
    assert_eq!((folder.files().count(), folder.problems().len()), (0, 1));
}

#[tokio::test]
async fn published_skill_loads_whatever_its_size_and_its_data() {
    let root = tempdir().unwrap();
    let root = &root.path().canonicalize().unwrap();
    skill(root, "tax", format!("{PLAIN}Run ${{CLAUDE_SKILL_DIR}}/file.py.\n{}", "More advice.\n".repeat(7000)));
    put(root, ".agents/skills/tax/rates.csv", "a,b\n".repeat(100_000));
    put(root, ".agents/skills/tax/forms/7.md", "Form 7");
    skill(root, "ship", "---\ndescription: Ships\ndisable-model-invocation: true\n---\nDeploy.");
    let skills = Skills::new().workspace(Folder::workspace(root));
    assert_eq!(listed(skills.clone()), (vec!["ship: Ships".into(), "tax: Fill in forms".into()], vec![]));

    let folder = root.join(".agents/skills/tax").display().to_string();
    let read = |path: &str| Step::call("read_skill_reference", json!({"skill": "tax", "path": path}));
    let load = Step::call("load_skill", json!({"name": "tax"}));
    let model = ScriptedModel::new([load, read(&format!("{folder}/forms/7.md")), read("rates.csv"), Step::text("ok")]);
    let session = rig::session(keelwork::standard().plugin(model.clone()).plugin(skills)).await;
    session.turn("go").await.unwrap();
    let told: Vec<_> = rig::results(&session).await.iter().map(|result| result.parts.text().into_owned()).collect();
    assert!(told[0].contains(&format!("Run {folder}/file.py.")) && told[0].matches("More advice").count() == 7000);
    assert_eq!(told[1], "Form 7");
    assert_eq!(told[2], format!("[This file of 400000 bytes is not shown here. It is {folder}/rates.csv.]"));
    assert!(!model.requests()[0].system.contains("Ships"));
}

#[test]
fn skills_of_other_agents_are_found_once_and_trusted_apart() {
    let (root, user, home) = (tempdir().unwrap(), tempdir().unwrap(), tempdir().unwrap());
    let (root, user) = (root.path(), user.path());
    skill(root, "tax", PLAIN);
    put(root, ".claude/skills/tax/SKILL.md", PLAIN);
    put(root, ".claude/skills/own/SKILL.md", PLAIN);
    skill(user, "shared", PLAIN);
    put(user, ".claude/settings.json", "{}");
    symlink("../.agents/skills", user.join(".claude/skills")).unwrap();
    put(user, "AGENTS.md", "Not for this agent.");
    let skills = Skills::new().workspace(Folder::workspace(root)).user(Folder::user(user));
    assert!(skills.instructions().is_empty());
    let names = ["tax", "own", "shared"].map(|name| format!("{name}: Fill in forms"));
    assert_eq!(listed(skills), (names.to_vec(), vec![]));

    let trust = Trust::in_home(home.path());
    trust.accept(&Folder::workspace(root)).unwrap();
    put(root, ".agents/skills/tax/scripts/__pycache__/file.cpython-312.pyc", [0xcb, 0x0d, 0, 0]);
    put(root, ".claude/skills/own/run.py", "pass");
    let filtered = trust.filter(Folder::workspace(root)).unwrap();
    assert_eq!(filtered.untrusted(), [".claude/skills"]);
    assert_eq!(listed(Skills::new().workspace(filtered)).0, names[..1]);
}

#[test]
fn instructions_come_from_the_repositorys_top_down_while_they_are_trusted() {
    let (outer, home) = (tempdir().unwrap(), tempdir().unwrap());
    let top = outer.path().join("repository");
    let root = top.join("apps/shop");
    put(outer.path(), "AGENTS.md", "Outside");
    put(&top, ".git/HEAD", "ref: refs/heads/main");
    put(&top, "AGENTS.md", "Top");
    put(&top, "CLAUDE.md", "@AGENTS.md\n");
    put(&root, "AGENTS.md", "Shop");
    put(&root, "CLAUDE.md", "@AGENTS.md\r\nMore");
    let trust = Trust::in_home(home.path());
    let in_force = || {
        let skills = Skills::new().workspace(trust.filter(Folder::workspace(&root)).unwrap());
        let files = skills.instructions().into_iter();
        files.map(|(source, text)| source.replace(" of the workspace", ": ") + text).collect::<Vec<_>>()
    };
    assert!(in_force().is_empty());
    trust.accept(&Folder::workspace(&top)).unwrap();
    assert_eq!(in_force(), ["../../AGENTS.md: Top"]);

    put(&top, "apps/CLAUDE.md", "Apps");
    trust.accept(&Folder::workspace(&root)).unwrap();
    assert_eq!(in_force(), ["../../AGENTS.md: Top", "../CLAUDE.md: Apps", "AGENTS.md: Shop", "CLAUDE.md: More"]);
    put(&top, "AGENTS.md", "Changed");
    assert_eq!(in_force(), ["AGENTS.md: Shop", "CLAUDE.md: More"]);
}
