//! Finding the skills of one folder, within the limits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use keelwork_core::tool::Skill;

use super::reader::{LEADS_OUTSIDE, MAX_FILE_BYTES, Reader, name_in, read_start};
use super::{FoundSkill, Problem, front_matter, references::References};
use crate::{files::paths::real, text::is_binary_file};

/// The most bytes that are read of one folder's skills.
const MAX_ROOT_BYTES: usize = 8 << 20;
/// The largest of a skill's other files that is read.
const MAX_REFERENCE_BYTES: usize = 64 << 10;
/// How much of a larger one is looked at, to tell whether it is text.
const SAMPLE_BYTES: usize = 8 << 10;
/// The most files and folders that are looked at there.
const MAX_ENTRIES: usize = 10_000;
/// What running a skill's scripts leaves beside them.
const GENERATED: [&str; 2] = ["node_modules", "__pycache__"];

/// The skills under `folder`, in the order of their paths.
pub(super) fn collect(reader: &mut Reader, folder: &Path) -> Vec<FoundSkill> {
    let is_skill = |file: &PathBuf| file.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"));
    let (mut skill_files, mut others): (Vec<_>, Vec<_>) = walk(reader, folder).into_iter().partition(is_skill);
    let mut room = MAX_ROOT_BYTES;
    let size = |file: &Path| file.metadata().map_or(0, |it| it.len() as usize);

    // Every `SKILL.md` comes first, so that one skill's files cannot use up the room of another skill.
    let mut skills = BTreeMap::new();
    skill_files.sort_by_key(|file| file.components().count());
    for file in skill_files {
        if size(&file).min(MAX_FILE_BYTES) > room {
            reader.report(&file, None, "this folder's skills are over 8 MiB in total; remove some skills");
            continue;
        }
        let Some(bytes) = reader.read(&file) else { continue };
        room = room.saturating_sub(bytes.len());
        let home = file.parent().unwrap_or(folder).to_owned();
        match skill_of(&file, &bytes, folder) {
            Ok(found) => _ = skills.insert(home, (found, BTreeMap::new())),
            // Inside another skill, such a file is one of its references, such as a template.
            Err(_) if home.ancestors().any(|outer| skills.contains_key(outer)) => others.push(file),
            Err((line, cause)) => reader.report(&file, Some(line), cause),
        }
    }
    for file in others {
        let Some(home) = file.ancestors().find(|folder| skills.contains_key(*folder)) else { continue };
        let Some((_, texts)) = skills.get_mut(home) else { continue };
        let bytes = size(&file);
        // What is not text, such as a picture, is no reference and no fault. Nor is a large file, which a script can use.
        let text = if bytes <= MAX_REFERENCE_BYTES.min(room) {
            room -= bytes;
            reader.read(&file).and_then(|bytes| front_matter::decode(&bytes).ok())
        } else {
            let is_text = read_start(&file, SAMPLE_BYTES).is_ok_and(|start| !is_binary_file(&start));
            is_text.then(|| format!("[This file of {bytes} bytes is not shown here. It is {}.]", real(&file).display()))
        };
        texts.extend(text.map(|text| (name_in(home, &file), text)));
    }
    let finish = |(mut found, texts): (FoundSkill, BTreeMap<String, String>)| {
        if !texts.is_empty() {
            found.skill = found.skill.with_references(References { folder: found.folder.clone(), texts });
        }
        found
    };
    skills.into_values().map(finish).collect()
}

fn walk(reader: &mut Reader, folder: &Path) -> Vec<PathBuf> {
    if !folder.is_dir() {
        return Vec::new();
    }
    let bound = reader.bound.clone();
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false).hidden(true).follow_links(true).sort_by_file_name(Ord::cmp);
    // A link to a folder outside is reported below, and must not be searched.
    let (outside, links) = std::sync::mpsc::channel();
    walk.filter_entry(move |entry| {
        let leaves = entry.path_is_symlink() && !bound.holds(entry.path());
        let _ = leaves.then(|| outside.send(entry.path().to_owned()));
        !leaves && !GENERATED.iter().any(|name| entry.file_name() == *name)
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

fn skill_of(file: &Path, bytes: &[u8], collection: &Path) -> Result<FoundSkill, front_matter::Fault> {
    let parsed = front_matter::parse(&front_matter::decode(bytes)?)?;
    let folder_name = || file.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned();
    let name = parsed.name.unwrap_or_else(folder_name).split_whitespace().collect::<Vec<_>>().join("-");
    if name.is_empty() || name.len() > 64 || name.contains(char::is_control) {
        return Err((1, "its name is not 1 to 64 bytes of plain text; give it a shorter `name`".into()));
    }
    let mut skill = Skill::new(name, parsed.description, parsed.instructions);
    skill.always_on = parsed.always_on;
    let folder = real(file.parent().unwrap_or(collection));
    let collection = Some(real(collection)).filter(|all| folder.starts_with(all)).unwrap_or_else(|| folder.clone());
    Ok(FoundSkill { skill, file: file.to_owned(), is_manual: parsed.is_manual, folder, collection })
}
