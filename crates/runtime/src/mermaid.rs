//! A plan as a Mermaid flowchart.

use keelwork_core::plugin::Relation;

use crate::plan::Layout;

pub(crate) fn flowchart(layout: &Layout) -> String {
    // Nodes are numbered, since an id may be any text, including a word that Mermaid reserves.
    let node = |&plugin: &usize| format!("p{plugin}[\"{}\"]", escape(layout.nodes[plugin].entry.id()));
    let mut lines = vec!["flowchart LR".to_owned()];
    lines.extend(layout.agent.iter().map(|plugin| format!("  {}", node(plugin))));
    if !layout.turn.is_empty() {
        lines.push("  subgraph turn [\"each turn\"]".into());
        lines.extend(layout.turn.iter().map(|plugin| format!("    {}", node(plugin))));
        lines.push("  end".into());
    }
    for taker in layout.order() {
        lines.extend(layout.nodes[taker].inputs.iter().map(|link| {
            let arrow = match link.relation {
                Relation::Uses => "-.->",
                Relation::Collects => "--o",
                Relation::Requires | Relation::Provides | Relation::Contributes => "-->",
            };
            format!("  p{} {arrow}|\"{}\"| p{taker}", link.source, escape(link.port))
        }));
    }
    lines.join("\n") + "\n"
}

/// Writes whatever Mermaid, Markdown or HTML could act on as a numeric entity.
fn escape(label: &str) -> String {
    let plain = |character: char| character.is_alphanumeric() || matches!(character, '-' | '.' | ' ');
    label.chars().map(|one| if plain(one) { one.to_string() } else { format!("#{};", u32::from(one)) }).collect()
}
