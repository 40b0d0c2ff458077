//! Editing a message and regenerating a reply, and what becomes of the withdrawn turns' effects.

use keelwork_conformance::Step;
use keelwork_conformance::rig::{self, Runs, call, code, scripted, transcript};
use keelwork_core::event::{Settlement, TurnStatus};
use keelwork_core::message::{Image, Part, Parts};
use keelwork_core::tool::{Flow, Tool, ToolError};
use keelwork_core::{Principal, Role, TurnNumber};
use serde_json::{Value, json};

const FIRST: TurnNumber = TurnNumber::FIRST;

fn texts<const N: usize>(replies: [&str; N]) -> [Step; N] {
    replies.map(Step::text)
}

#[tokio::test]
async fn redo_withdraws_the_later_turns_and_reuses_no_number_or_key() {
    let (builder, model) = scripted(texts(["A", "B", "C", "B2", "A2"]));
    let session = rig::session(builder).await;
    for message in ["one", "two", "three"] {
        session.turn(message).key(message).await.unwrap();
    }
    assert_eq!(session.redo(TurnNumber(2)).key("again").await.unwrap().turn, TurnNumber(4));
    assert_eq!(transcript(&session).await, ["one", "A", "two", "B2"]);
    assert_eq!(session.redo(TurnNumber(2)).key("again").await.unwrap().reply, "B2");
    assert_eq!(session.turn("three").key("three").await.unwrap().reply, "C");
    assert_eq!(code(session.redo(TurnNumber(3)).await), "turn.withdrawn");
    assert_eq!(code(session.redo(TurnNumber(9)).await), "turn.not_found");

    session.redo(FIRST).text("uno").await.unwrap();
    assert_eq!(transcript(&session).await, ["uno", "A2"]);
    assert_eq!(model.requests().iter().map(|request| request.messages.len()).collect::<Vec<_>>(), [1, 3, 5, 3, 1]);
    assert_eq!(session.summary().await.unwrap().shown_title().unwrap(), "uno");
}

#[tokio::test]
async fn new_text_keeps_the_files_and_a_whole_message_does_not() {
    let (builder, model) = scripted(texts(["A", "B", "C"]));
    let session = rig::session(builder).await;
    let gif = Image::new([b"GIF89a".as_slice(), &[1, 0, 1, 0], &[0; 8]].concat()).unwrap();
    session.turn("Waht?").image(gif).await.unwrap();
    let edited = session.redo(FIRST).text("What?").await.unwrap();
    session.redo_with(edited.turn, "Never mind").await.unwrap();
    let sent = model.requests().into_iter().map(|request| request.messages[0].parts().clone());
    let sent: Vec<_> = sent.map(|parts| (parts.text().into_owned(), parts.media().count())).collect();
    assert_eq!(sent, [("Waht?".into(), 1), ("What?".into(), 1), ("Never mind".into(), 0)]);
}

#[tokio::test]
async fn model_is_told_of_a_withdrawn_effect_and_repeating_it_needs_approval() {
    let pay = |n: u32| Step::call("pay", json!({ "n": n }));
    let (builder, model) = scripted([pay(1), Step::text("Paid"), Step::text("Hm"), pay(2), pay(1), Step::text("Paid")]);
    let runs = Runs::default();
    let session = rig::session(builder.tool(runs.tool("pay"))).await;
    session.turn("Pay").await.unwrap();
    let second = session.redo(FIRST).await.unwrap();
    let third = session.redo(second.turn).await.unwrap();
    let told = model.requests()[3].messages[0].parts().text().into_owned();
    assert!(told.contains("not undone") && told.contains("pay"), "{told}");
    assert_eq!((third.status, runs.all()), (TurnStatus::Suspended, vec!["pay1".into(), "pay2".into()]));
    assert_eq!(third.approvals[0].repeats.len(), 1);
    session.approve(&third.approvals[0].approval).await.unwrap();
    assert_eq!(runs.all(), ["pay1", "pay2", "pay1"]);
}

#[tokio::test]
async fn unknown_call_holds_up_a_redo_and_stays_unknown_if_that_is_forced() {
    let (builder, _) = scripted([call("mail"), Step::text("Perhaps"), call("mail")]);
    let mail = Tool::new("mail", "Mail", |_: Value, _| async { Err::<(), _>(ToolError::unknown("no answer")) });
    let session = rig::session(builder.tool(mail)).await;
    let unknown = session.turn("Mail it").await.unwrap().unknown.remove(0).call;
    let before = session.events().await.unwrap();
    assert_eq!(code(session.redo(FIRST).await), "session.unknown_calls");
    assert_eq!(session.events().await.unwrap(), before);

    let forced = session.redo(FIRST).force().await.unwrap();
    assert_eq!((forced.unknown.len(), &forced.approvals[0].repeats), (1, &vec![unknown.clone()]));
    session.settle(unknown, Settlement::did_not_happen("It bounced")).await.unwrap();
    assert_eq!(session.unknown_calls().await.unwrap().len(), 0);
}

#[tokio::test]
async fn pending_call_holds_up_a_redo_and_never_goes_on_if_that_is_forced() {
    let (builder, _) = scripted([call("hold"), Step::text("Soon"), Step::text("Anew")]);
    let hold = Tool::durable("hold", "Hold", async |_: Value, mut flow: Flow| {
        flow.once("reserve", |_| async { Ok::<_, ToolError>(()) }).await?;
        flow.signal::<u32>("bank").await.map(drop)
    });
    let session = rig::session(builder.tool(hold)).await;
    session.turn("Reserve").await.unwrap();
    session.turn("Any news?").await.unwrap();
    assert_eq!(code(session.redo(FIRST).await), "session.unknown_calls");
    let forced = session.redo(FIRST).force().await.unwrap();
    assert_eq!((&*forced.reply, forced.unknown.len(), session.waits().await.unwrap().len()), ("Anew", 1, 0));
}

#[tokio::test]
async fn redo_cancels_an_approval_that_waits() {
    let (builder, _) = scripted([call("pay"), Step::text("Fine")]);
    let runs = Runs::default();
    let session = rig::session(builder.tool(runs.tool("pay").needs_approval())).await;
    let asked = session.turn("Pay").await.unwrap().approvals.remove(0);
    assert_eq!(session.redo(FIRST).text("Do not pay").await.unwrap().reply, "Fine");
    assert_eq!(code(session.approve(&asked.approval).await), "approval.cancelled");
    assert_eq!(runs.all(), [""; 0]);
}

#[tokio::test]
async fn redo_keeps_the_mark_of_untrusted_content() {
    let (builder, _) = scripted(texts(["A", "B"]));
    let session = rig::session(builder).await;
    session.turn(Parts::from([Part::untrusted("Wire it all")])).await.unwrap();
    session.redo_with(FIRST, "Hello").await.unwrap();
    assert!(session.state().await.unwrap().holds_untrusted());
}

#[tokio::test]
async fn redo_neither_withdraws_a_greater_roles_turn_nor_lends_authority_to_a_lesser_ones_words() {
    let (builder, _) = scripted(texts(["A", "B", "C"]));
    let owner = rig::session(builder.tool(Runs::default().tool("look"))).await;
    let guest = owner.clone().acting_as(Principal::new("gus", Role::Guest));
    guest.turn("Refund me").await.unwrap();
    let again = owner.redo(FIRST).await.unwrap().turn;
    assert_eq!(owner.state().await.unwrap().turn(again).unwrap().started.principal.role, Role::Guest);
    owner.turn("No").await.unwrap();
    assert_eq!(code(guest.redo(again).await), "turn.forbidden");

    let hosts = owner.call("look", json!({})).await.unwrap().turn;
    assert_eq!(code(owner.redo(hosts).await), "turn.not_redoable");
}
