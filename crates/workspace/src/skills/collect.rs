//! Finding the skills of one folder, within the limits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use keelwork_core::tool::Skill;

use super::reader::{LEADS_OUTSIDE, Reader};
use super::{FoundSkill, Problem, front_matter};

/// The most bytes that are read of one folder's skills.
const MAX_ROOT_BYTES: usize = 8 << 20;
/// The most files and folders that are looked at there.
const MAX_ENTRIES: usize = 10_000;

/// The skills under `folder`, in the order of their paths.
pub(super) fn collect(reader: &mut Reader, folder: &Path) -> Vec<FoundSkill> {
    let is_skill = |file: &PathBuf| file.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"));
    let (mut skill_files, mut others): (Vec<_>, Vec<_>) = walk(reader, folder).into_iter().partition(is_skill);
    let mut room = MAX_ROOT_BYTES;
    let mut read = |reader: &mut Reader, file: &Path| {
        let Some(left) = room.checked_sub(reader.size(file)) else {
            reader.report(file, None, "this folder's skills have passed 8 MiB; remove some files");
            return None;
        };
        room = left;
        reader.read(file)
    };

    // Every `SKILL.md` comes first, so that one skill's files cannot use up the room of another skill.
    let mut skills = BTreeMap::new();
    skill_files.sort_by_key(|file| file.components().count());
    for file in skill_files {
        let home = file.parent().unwrap_or(folder).to_owned();
        let skill = read(reader, &file).map(|it| skill_of(&file, &it));
        match skill {
            Some(Ok(skill)) => _ = skills.insert(home, (FoundSkill { skill, file }, BTreeMap::new())),
            // Inside another skill, such a file is one of its references, such as a template.
            Some(Err(_)) if home.ancestors().any(|outer| skills.contains_key(outer)) => others.push(file),
            Some(Err((line, cause))) => reader.report(&file, Some(line), cause),
            None => {}
        }
    }
    for file in others {
        let Some(home) = file.ancestors().find(|folder| skills.contains_key(*folder)) else { continue };
        let Some((_, references)) = skills.get_mut(home) else { continue };
        // What is not text, such as a picture, is no reference and no fault.
        if let Some(text) = read(reader, &file).and_then(|bytes| front_matter::decode(&bytes).ok()) {
            references.insert(file.strip_prefix(home).unwrap_or(&file).to_string_lossy().into_owned(), text);
        }
    }
    let finish = |(FoundSkill { skill, file }, references): (FoundSkill, BTreeMap<String, String>)| FoundSkill {
        skill: if references.is_empty() { skill } else { skill.with_references(references) },
        file,
    };
    skills.into_values().map(finish).collect()
}

fn walk(reader: &mut Reader, folder: &Path) -> Vec<PathBuf> {
    if !folder.is_dir() {
        return Vec::new();
    }
    let bound = reader.bound();
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false).hidden(true).follow_links(true).sort_by_file_name(Ord::cmp);
    // A link to a folder outside is reported below, and must not be searched.
    let (outside, links) = std::sync::mpsc::channel();
    walk.filter_entry(move |entry| {
        let leaves = entry.path_is_symlink() && !bound.holds(entry.path());
        let _ = leaves.then(|| outside.send(entry.path().to_owned()));
        !leaves && entry.file_name() != "node_modules"
    });
    let mut files = Vec::new();
    for (count, entry) in walk.build().enumerate() {
        match entry {
            _ if count == MAX_ENTRIES => {
                reader.report(folder, None, format!("it has over {MAX_ENTRIES} entries, and the rest are not read"));
                break;
            }
            Ok(entry) if entry.file_type().is_some_and(|kind| !kind.is_dir()) => files.push(entry.into_path()),
            Ok(_) => {}
            Err(cause) => reader.report(folder, None, cause.to_string()),
        }
    }
    reader.problems.extend(links.try_iter().map(|link| Problem::new(link, None, LEADS_OUTSIDE)));
    files
}

fn skill_of(file: &Path, bytes: &[u8]) -> Result<Skill, front_matter::Fault> {
    let parsed = front_matter::parse(&front_matter::decode(bytes)?)?;
    let folder_name = || file.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned();
    let name = parsed.name.unwrap_or_else(folder_name).split_whitespace().collect::<Vec<_>>().join("-");
    if name.is_empty() || name.len() > 64 || name.contains(char::is_control) {
        return Err((1, "its name is not 1 to 64 bytes of plain text; give it a shorter `name`".into()));
    }
    let mut skill = Skill::new(name, parsed.description, parsed.instructions);
    skill.always_on = parsed.always_on;
    Ok(skill)
}
