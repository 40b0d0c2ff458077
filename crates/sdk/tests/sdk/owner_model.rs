//! Each owner's own model, and its key.

use std::{sync::Arc, time::Duration};

use keelwork_conformance::rig::{Runs, call, code, kinds, results, session, standard};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{Limit, Settlement, TurnStatus};
use keelwork_core::hook::{ChosenModel, HookError, OwnerModelRequest};
use keelwork_core::model::{Model, ModelChoice, ModelErrorKind, Rates};
use keelwork_core::tool::{Flow, ReconcileContext, Tool, ToolError};
use keelwork_core::turn::{Ending, StepLoop, Turn};
use keelwork_core::{Error, Result, Usage, Usd, async_trait};
use keelwork_sdk::{AgentBuilder, Decision, Session};
use keelwork_sessions::MemoryLog;
use parking_lot::Mutex;
use serde_json::{Value, json};

const KEY: &str = "sk-acme-0a1b2c3d4e5f6a7b";

fn custom(model: &ScriptedModel, key: &str) -> ChosenModel {
    ChosenModel::Custom { model: Arc::new(model.clone()), secrets: vec![key.into()] }
}

fn saying(text: &'static str) -> ScriptedModel {
    ScriptedModel::from_fn(move |_| Step::text(text))
}

/// An agent whose own model is `house`, and whose hook is `choose`.
fn hooked(
    house: &ScriptedModel,
    choose: impl Fn(OwnerModelRequest) -> Result<ChosenModel, HookError> + Send + Sync + 'static,
) -> AgentBuilder {
    standard().plugin(house.clone()).owner_model(move |asked| std::future::ready(choose(asked)))
}

/// An agent whose hook gives `model` and `key` to everyone.
fn giving(model: &ScriptedModel, key: &str) -> AgentBuilder {
    let chosen = custom(model, key);
    hooked(&ScriptedModel::new([]), move |_| Ok(chosen.clone()))
}

fn echo() -> Tool {
    Tool::new("echo", "Echoes", |args: Value, _| async move {
        Ok(args["text"].as_str().unwrap().chars().rev().collect::<String>())
    })
    .read_only()
}

/// The arguments for which `echo` gives `text`. They do not hold it.
fn giving_back(text: &str) -> Value {
    json!({ "text": text.chars().rev().collect::<String>() })
}

async fn stored(session: &Session) -> String {
    json!(session.events().await.unwrap()).to_string()
}

#[tokio::test]
async fn replies_and_summaries_go_to_the_owners_model_alone() {
    let [house, acme, globex] = ["house", "acme", "globex"].map(saying);
    let models = [custom(&acme, KEY), custom(&globex, "other")];
    let builder =
        hooked(&house, move |asked| Ok(models[usize::from(asked.context.get::<String>()? == "globex")].clone()));
    let agent =
        builder.configure("memory", json!({"strategy": "summary", "budget_tokens": 2000})).build().await.unwrap();
    for tenant in ["acme", "globex"] {
        let session = agent.session(tenant, "talk").await.unwrap().with_context(tenant).unwrap();
        for _ in 0..8 {
            assert_eq!(session.turn(format!("{tenant} secrets ").repeat(80)).await.unwrap().reply, tenant);
        }
    }
    assert_eq!(house.requests().len(), 0);
    for (model, other) in [(acme, "globex"), (globex, "acme")] {
        let requests = model.requests();
        assert!(requests.iter().any(|it| it.settings.model == Some(ModelChoice::Fast)), "there was a summary");
        assert!(!format!("{requests:?}").contains(other));
    }
}

#[tokio::test]
async fn hook_is_told_the_agent_and_each_model_that_is_asked_for_and_its_answer_replaces_the_name() {
    let own = ScriptedModel::new([call("look"), call("look"), Step::text("done")]);
    let asks = Arc::new(Mutex::new(Vec::new()));
    let (heard, chosen) = (asks.clone(), custom(&own, KEY));
    let builder = hooked(&saying("house"), move |asked| {
        heard.lock().push(format!("{} {} {}", asked.session.owner, asked.agent, asked.model.unwrap()));
        Ok(chosen.clone())
    });
    let builder = builder.name("desk").tool(Runs::default().tool("look")).prepare_step(|mut step| async move {
        step.settings.model = Some(if step.step == 3 { ModelChoice::Code } else { "lab:large".into() });
        Ok(step.settings)
    });
    session(builder).await.turn("go").model("lab:large").await.unwrap();
    assert_eq!(*asks.lock(), ["ada desk lab:large", "ada desk code"]);
    let sent: Vec<_> = own.requests().into_iter().map(|request| request.settings.model).collect();
    assert_eq!(sent, [None, None, Some(ModelChoice::Code)]);
}

#[tokio::test]
async fn hook_is_asked_again_on_resume_and_no_other_model_stands_in_while_it_fails() {
    let house = saying("house");
    let answer = Arc::new(Mutex::new(Ok(custom(&ScriptedModel::new([call("pay")]), KEY))));
    let current = answer.clone();
    let pay = Runs::default();
    let builder = hooked(&house, move |_| current.lock().clone().map_err(|error: Error| error.into()));
    let session = session(builder.tool(pay.tool("pay").needs_approval())).await;
    let asked = session.turn("pay").await.unwrap();

    *answer.lock() = Err(Error::new("vault.away", "the vault is away").with_retryable(true));
    assert!(session.approve(&asked.approvals[0].approval).await.unwrap_err().is_outage());
    assert_eq!(session.state().await.unwrap().last_turn().unwrap().status(), Some(TurnStatus::Interrupted));

    *answer.lock() = Err(Error::new("vault.revoked", format!("{KEY} is revoked")));
    let error = session.resume().await.unwrap_err();
    assert_eq!((error.code(), error.message().contains("[redacted] is revoked")), ("hook.failed", true), "{error}");
    assert!(!stored(&session).await.contains(KEY));

    *answer.lock() = Ok(custom(&saying("rotated"), "sk-acme-new-9z8y7x6w5v"));
    assert_eq!(session.resume().await.unwrap().reply, "rotated");
    assert_eq!(house.requests().len(), 0);
}

#[tokio::test]
async fn hook_that_fails_or_panics_refuses_a_message_and_lets_the_hosts_call_run() {
    let house = saying("house");
    let builder = hooked(&house, |asked| match asked.context.get::<Option<bool>>()? {
        Some(_) => panic!("the vault broke"),
        None => Err("no such tenant".into()),
    });
    let session = session(builder.tool(echo())).await;
    assert_eq!(code(session.turn("go").await), "hook.failed");
    assert_eq!(code(session.turn("go").context(true).await), "hook.failed");
    assert_eq!(code(session.deliver("mail", "go").await), "hook.failed");
    assert_eq!((kinds(&session).await.len(), house.requests().len()), (0, 0));
    assert_eq!(session.call("echo", giving_back("hi")).await.unwrap().reply, "hi");
}

#[tokio::test]
async fn agent_with_no_hook_leaves_an_owners_turn_to_one_that_has() {
    let (log, house) = (MemoryLog::new(), saying("house"));
    let own = ScriptedModel::new([Step::hang(), Step::text("own"), Step::text("own again")]);
    let first = giving(&own, KEY).plugin(log.handle()).build().await.unwrap();
    first.session("ada", "talk").await.unwrap().turn("go").spawn().detach();
    own.wait_for_requests(1).await;
    first.shutdown(Duration::ZERO).await.unwrap();

    let plain = standard().plugin(house.clone()).plugin(log.handle()).build().await.unwrap();
    let without_hook = plain.session("ada", "talk").await.unwrap();
    let with_hook = session(giving(&own, KEY).plugin(log.handle())).await;
    assert_eq!(code(without_hook.resume().await), "agent.no_owner_model");
    assert_eq!(with_hook.resume().await.unwrap().reply, "own");

    without_hook.deliver("mail", "more").await.unwrap();
    plain.await_idle().await;
    assert_eq!(with_hook.resume().await.unwrap().reply, "own again");
    assert_eq!(house.requests().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn key_is_redacted_whichever_way_it_comes_in() {
    // It is too short to be redacted for other owners, so each way in must have asked for it.
    let key = "k-0a1b2c3d";
    let own = ScriptedModel::new([
        Step::call("echo", giving_back(&format!("result {key}"))),
        call("wait"),
        call("pay"),
        Step::fail(ModelErrorKind::Auth.error(format!("error {key}"))),
    ]);
    let wait = Tool::durable("wait", "Waits", |_: Value, mut flow: Flow| async move {
        Ok(format!("{:?}", flow.signal::<String>("go").await?))
    });
    let builder = giving(&own, key).system(format!("system {key}")).tool(echo()).tool(wait);
    let agent = builder.tool(Runs::default().tool("pay").needs_approval()).build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();

    session.turn(format!("turn {key}")).await.unwrap();
    session.signal("go", format!("signal {key}")).await.unwrap();
    agent.await_idle().await;
    session.steer(format!("steer {key}")).await.unwrap();
    let approval = session.approvals().await.unwrap().remove(0);
    let denial = Decision::deny().with_comment(format!("comment {key}"));
    let error = session.continue_with(&approval.approval, denial).await.unwrap_err();
    assert_eq!(error.message(), "error [redacted]");

    let stored = stored(&session).await;
    assert!(!stored.contains(key), "{stored}");
    assert!(!format!("{:?}", own.requests()).contains(key));
    for way in ["system", "turn", "result", "signal", "steer", "comment", "error"] {
        assert!(stored.contains(&format!("{way} [redacted]")), "{way} in {stored}");
    }
}

#[tokio::test]
async fn latest_keys_are_redacted_for_everyone_and_an_owners_own_always() {
    let key_of = |owner: &str| format!("sk-{owner}-0a1b2c3d4e5f6a7b");
    let model = saying("ok");
    let builder = hooked(&saying("house"), move |asked| match asked.session.owner.as_str() {
        "prankster" => Ok(custom(&model, "thank you for your order")),
        owner => Ok(custom(&model, &key_of(owner))),
    });
    let agent = builder.tool(echo()).build().await.unwrap();
    let shown_to = async |owner: &str, text: &str| {
        let session = agent.session(owner, "talk").await.unwrap();
        session.call("echo", giving_back(text)).await.unwrap();
        results(&session).await.pop().unwrap().parts.text().into_owned()
    };
    assert_eq!(shown_to("first", &key_of("first")).await, "[redacted]");
    assert_eq!(shown_to("second", &key_of("first")).await, "[redacted]");
    shown_to("prankster", "hi").await;
    assert_eq!(shown_to("second", "thank you for your order").await, "thank you for your order");

    for owner in 0..256 {
        shown_to(&format!("owner{owner}"), "hi").await;
    }
    assert_eq!(shown_to("second", &key_of("first")).await, key_of("first"), "the list is bounded");
    assert_eq!(shown_to("first", &key_of("first")).await, "[redacted]");
}

#[tokio::test]
async fn cost_and_cap_follow_the_owners_prices() {
    let priced = |dollars: u64| {
        let rates = Rates::new(Usd::default(), Usd::from_cents(dollars * 100));
        ScriptedModel::from_fn(|_| Step::text("ok").usage(Usage::new(10, 100))).priced(rates)
    };
    let (cheap, dear) = (custom(&priced(100), KEY), custom(&priced(10_000), KEY));
    let builder = hooked(&priced(1), move |asked| Ok(if asked.context.get()? { dear.clone() } else { cheap.clone() }));
    let session = session(builder).await;
    let turn = |is_dear: bool| session.turn("go").context(is_dear).max_output_tokens(100).max_cost(Usd::from_cents(5));
    assert_eq!(turn(false).await.unwrap().cost_usd, Some(Usd::from_cents(1)));
    assert_eq!(turn(true).await.unwrap().limit, Some(Limit::Cost));
}

#[tokio::test]
async fn configured_means_the_agents_model_and_a_turns_own_model_comes_before_the_hook() {
    let session = session(hooked(&saying("house"), |asked| match asked.context.get()? {
        true => Ok(ChosenModel::Configured),
        false => Err("not asked".into()),
    }))
    .await;
    assert_eq!(session.turn("go").context(true).await.unwrap().reply, "house");
    let own = session.turn("go").context(false).with::<dyn Model>(Arc::new(saying("own")));
    assert_eq!(own.await.unwrap().reply, "own");
}

#[tokio::test]
async fn loop_that_ignores_the_hook_is_not_run() {
    struct Ignorant;

    #[async_trait]
    impl StepLoop for Ignorant {
        async fn run(&self, _: &Turn) -> Result<Ending> {
            Ok(Ending::Completed)
        }
    }

    let session = session(giving(&saying("own"), KEY)).await;
    assert_eq!(code(session.turn("go").with::<dyn StepLoop>(Arc::new(Ignorant)).await), "config.invalid");
}

#[tokio::test]
async fn process_that_has_run_no_turn_takes_the_owners_key_out_of_evidence_and_titles() {
    let log = MemoryLog::new();
    let mail = || Tool::new("mail", "Mails", |_: Value, _| async { Err::<(), _>(ToolError::unknown("cut off")) });
    let process = |tool: Tool| session(giving(&saying("ok"), KEY).plugin(log.handle()).tool(tool));
    process(mail()).await.call("mail", json!({})).await.unwrap();

    let look_up = |_: Value, _: ReconcileContext| async { Ok(Some(Settlement::happened(format!("sent with {KEY}")))) };
    let session = process(mail().reconcile(look_up)).await;
    assert_eq!(session.reconcile().await.unwrap().len(), 0);
    assert!(stored(&session).await.contains("sent with [redacted]"));

    let session = process(mail()).await;
    session.set_title(format!("About {KEY}")).await.unwrap();
    assert_eq!(session.summary().await.unwrap().title.unwrap(), "About [redacted]");
}
