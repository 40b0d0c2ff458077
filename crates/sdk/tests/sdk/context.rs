//! A turn's context: who is given it, and for how long.

use std::{sync::Arc, time::Duration};

use keelwork_conformance::rig::{call, code, kinds, results, scripted, session, standard, without_model};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::Settlement;
use keelwork_core::hook::{Admit, Verdict};
use keelwork_core::tool::{Flow, ReconcileContext, Tool, ToolError};
use keelwork_core::turn::TurnContext;
use keelwork_sdk::Session;
use keelwork_sqlite::Sqlite;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Debug, Serialize, Deserialize)]
struct Visit {
    locale: String,
}

fn visit(locale: &str) -> Visit {
    Visit { locale: locale.into() }
}

fn locale_tool() -> Tool {
    Tool::new("locale", "Gives the locale", |_: Value, call| async move { Ok(call.turn_context::<Visit>()?.locale) })
        .read_only()
}

/// The locale of each turn.
async fn locales(session: &Session) -> Vec<Option<String>> {
    let state = session.state().await.unwrap();
    let turns = (1..).map_while(|number| state.turn(keelwork_core::TurnNumber(number)));
    turns.map(|turn| turn.started.settings.context.get::<Option<Visit>>().unwrap().map(|it| it.locale)).collect()
}

#[tokio::test]
async fn tools_and_hooks_have_the_context_in_the_next_process_and_the_model_never_does() {
    let folder = tempfile::tempdir().unwrap();
    let model = ScriptedModel::new([Step::hang(), call("locale"), Step::text("done")]);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let builder = || {
        let note = |hook: &'static str| {
            let heard = heard.clone();
            move |context: &TurnContext| heard.lock().push(format!("{hook} {}", context.get::<Visit>().unwrap().locale))
        };
        let [admission, prompt, policy] = ["admission", "prompt", "policy"].map(note);
        standard()
            .plugin(model.clone())
            .plugin(Sqlite::at(folder.path().join("s.db")))
            .tool(locale_tool())
            .admission(move |asked| {
                admission(&asked.settings.context);
                async { Ok(Admit::Allow) }
            })
            .prompt_section(move |turn| {
                prompt(&turn.started.settings.context);
                async { Ok(None) }
            })
            .policy(move |asked| {
                policy(&asked.turn.started.settings.context);
                async { Ok(Verdict::Allow) }
            })
    };
    let old = builder().build().await.unwrap();
    old.session("ada", "talk").await.unwrap().turn("go").context(visit("sv-SE")).spawn().detach();
    model.wait_for_requests(1).await;
    old.shutdown(Duration::ZERO).await.unwrap();

    let session = session(builder()).await;
    session.resume().await.unwrap();
    assert_eq!(results(&session).await[0].parts.text(), "sv-SE");
    assert_eq!(*heard.lock(), ["admission sv-SE", "prompt sv-SE", "prompt sv-SE", "policy sv-SE"]);
    assert!(!format!("{:?}", model.requests()[1]).contains("sv-SE"));
}

#[tokio::test(start_paused = true)]
async fn pending_call_and_the_reply_to_it_keep_the_context_of_their_own_turn() {
    let pay = Tool::durable("pay", "Pays", |_: Value, mut flow: Flow| async move {
        flow.signal::<u32>("paid").await?;
        Ok(flow.context().turn_context::<Visit>()?.locale)
    });
    let (builder, model) = scripted([call("pay"), Step::text("not yet"), Step::text("paid")]);
    let agent = builder.tool(pay).build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    session.turn("pay").context(visit("sv")).await.unwrap();
    session.turn("well?").context(visit("fi")).await.unwrap();
    session.signal("paid", 70).await.unwrap();
    agent.await_idle().await;

    let told = model.requests()[2].messages.last().unwrap().parts().text().into_owned();
    assert!(told.contains("\nsv\n"), "{told}");
    assert_eq!(locales(&session).await, ["sv", "fi", "sv"].map(|it| Some(it.to_owned())));
}

#[tokio::test]
async fn inbox_turn_has_its_senders_context_or_else_the_latest_and_a_new_turn_only_its_own() {
    let agent = standard().plugin(ScriptedModel::from_fn(|_| Step::text("ok"))).build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();
    session.with_context(visit("sv")).unwrap().turn("one").await.unwrap();
    session.turn("two").await.unwrap();
    session.deliver("three", "three").await.unwrap();
    agent.await_idle().await;
    session.with_context(visit("fi")).unwrap().deliver("four", "four").await.unwrap();
    agent.await_idle().await;
    assert_eq!(locales(&session).await, [Some("sv".into()), None, Some("sv".into()), Some("fi".into())]);
}

#[tokio::test]
async fn reconcile_has_the_context_of_the_turn_that_made_the_call() {
    let is_reachable = Arc::new(Mutex::new(false));
    let bank = is_reachable.clone();
    let mail = Tool::new("mail", "Mails", |_: Value, _| async { Err::<(), _>(ToolError::unknown("cut off")) });
    let mail = mail.reconcile(move |_: Value, lost: ReconcileContext| {
        let is_reachable = *bank.lock();
        async move {
            let locale = lost.turn_context::<Visit>()?.locale;
            Ok(is_reachable.then(|| Settlement::happened(format!("found in {locale}"))))
        }
    });
    let session = session(without_model().tool(mail).tool(locale_tool())).await;
    session.call("mail", json!({})).context(visit("sv")).await.unwrap();
    session.call("locale", json!({})).context(visit("fi")).await.unwrap();
    *is_reachable.lock() = true;
    assert_eq!(session.reconcile().await.unwrap().len(), 0);
    assert!(json!(session.events().await.unwrap()).to_string().contains("found in sv"));
}

#[tokio::test]
async fn context_past_its_limits_is_refused_before_anything_is_stored() {
    let session = session(scripted([Step::text("ok")]).0).await;
    let fits = "x".repeat(TurnContext::MAX_BYTES - 2);
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(code(session.turn("go").context(format!("{fits}x")).await), "input.too_large");
    assert_eq!(code(session.turn("go").context(deep).await), "input.invalid_context");
    assert_eq!(kinds(&session).await.len(), 0);
    session.turn("go").context(fits).await.unwrap();
}

#[test]
fn context_that_is_missing_or_of_another_type_says_so() {
    let missing = TurnContext::default().get::<Visit>().unwrap_err();
    assert!(missing.message().contains("no context"), "{missing}");
    let unfit = TurnContext::new(json!({"locale": 7})).unwrap().get::<Visit>().unwrap_err();
    assert!(unfit.message().contains("locale"), "{unfit}");
}

#[tokio::test]
async fn admission_of_a_delivered_message_has_the_sessions_latest_context() {
    let builder = standard().plugin(ScriptedModel::from_fn(|_| Step::text("ok"))).admission(|asked| async move {
        let locale = asked.settings.context.get::<Visit>()?.locale;
        Ok(if &*asked.principal.id == "visitor" { Admit::Refuse(locale) } else { Admit::Allow })
    });
    let session = session(builder).await;
    session.turn("one").context(visit("sv")).await.unwrap();
    let visitor = session.acting_as(keelwork_core::Principal::new("visitor", keelwork_core::Role::User));
    assert_eq!(visitor.deliver("two", "two").await.unwrap_err().message(), "sv");
}
