//! A workspace that is one folder of a larger project.

use keelwork_workspace::Workspace;

use super::{fails, hiding::GIT, works};
use crate::site::{SYSTEM_PATH, Site, assert_has};

fn committed(files: &[(&str, &str)]) -> Site {
    let site = Site::with(files);
    site.host(&format!("git init -q; git add .; {GIT} commit -qm subject"));
    site
}

fn at(site: &Site, folder: &str) -> Workspace {
    site.workspace().configure(|options| options.root.push(folder))
}

#[tokio::test]
async fn the_rest_of_the_repository_can_be_read_less_its_secrets_and_not_changed() {
    let site = committed(&[("apps/web/a", "a\n"), ("lib/b", "b\n"), ("lib/.env", "s3cr3t"), ("pay.csv", "s3cr3t")]);
    site.host("git remote add origin https://user:s3cr3t@example.invalid/a.git; git gc -q");
    let workspace = at(&site, "apps/web").hide("*.csv");
    assert_eq!(
        works(&workspace, "echo more >>a; git status --short .; git log --format=%s; cat ../../lib/b").await,
        " M a\nsubject\nb\n"
    );
    assert_eq!(works(&workspace, "git log -p | grep -c s3cr3t; grep -r s3cr3t ../..; true").await, "0\n");
    fails(&workspace, "echo >../../lib/b", "Read-only").await;
    let alone = workspace.configure(|options| options.sandbox.enclosing_repository = false);
    fails(&alone, "cat ../../lib/b", "No such file").await;
}

#[tokio::test]
async fn a_repository_of_dotfiles_or_one_that_ignores_the_workspace_is_not_shown() {
    let site = committed(&[(".gitignore", "scratch\n"), ("scratch/a", ""), ("notes/a", ""), ("diary", "private")]);
    fails(&at(&site, "scratch"), "cat ../diary", "No such file").await;
    let at_home = Workspace::at(site.root.join("notes")).environment([("HOME", &site.root)]);
    fails(&at_home, "cat ../diary", "No such file").await;
}

#[tokio::test]
async fn git_works_in_a_submodule_and_in_a_folder_of_one() {
    let site = committed(&[("file", "")]);
    site.host(&format!(
        "cd ../outside; git init -q; mkdir src; echo >src/a; git add .; {GIT} commit -qm inner; cd ../project; \
         git -c protocol.file.allow=always submodule add -q ../outside vendor/lib"
    ));
    let alone = at(&site, "vendor/lib").configure(|options| options.sandbox.enclosing_repository = false);
    for workspace in [at(&site, "vendor/lib"), at(&site, "vendor/lib/src"), alone] {
        assert_eq!(works(&workspace, "git log --format=%s; git status --short").await, "inner\n");
    }
}

#[tokio::test]
async fn a_member_of_a_cargo_workspace_is_built_and_tested() {
    let manifest = |name, rest| format!("[package]\nname = '{name}'\nedition.workspace = true\n{rest}");
    let site = committed(&[
        ("Cargo.toml", "[workspace]\nmembers = ['app', 'sum']\nresolver = '2'\npackage.edition = '2021'\n"),
        ("sum/Cargo.toml", &manifest("sum", "")),
        ("sum/src/lib.rs", "pub const TWO: u8 = 2;"),
        ("app/Cargo.toml", &manifest("app", "[dependencies]\nsum.path = '../sum'")),
        ("app/src/lib.rs", "#[test] fn adds() { assert_eq!(sum::TWO, 1 + 1); }"),
    ]);
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap();
    let workspace = site.workspace_with(&[("PATH", &format!("{}:{SYSTEM_PATH}", toolchain.display()))]);
    assert_has(&works(&workspace.configure(|options| options.root.push("app")), "cargo test --lib").await, "1 passed");
    assert_eq!(site.host("git status --short"), "");
}

#[tokio::test]
async fn a_python_package_is_tested_with_its_neighbour_and_with_worker_processes() {
    let test = "import multiprocessing, unittest\nfrom shared import double\n\n\nclass Doubling(unittest.TestCase):\n    \
        def test_in_workers(self) -> None:\n        with multiprocessing.get_context('forkserver').Pool(1) as pool:\n            \
        self.assertEqual(pool.map(double, [2]), [4])\n";
    let site =
        committed(&[("lib/shared.py", "def double(n: int) -> int:\n    return 2 * n\n"), ("app/test_app.py", test)]);
    assert_has(&works(&at(&site, "app"), "PYTHONPATH=../lib python3 -m unittest").await, "Ran 1 test");
}
