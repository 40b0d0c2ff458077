//! The librarian with a scripted model.

use keelwork_conformance::{ScriptedModel, Step};

use super::*;

/// The messages that the model reads when it is asked `question`.
async fn read_for(question: &str) -> Vec<String> {
    let index = Index::new().unwrap();
    index.add("refunds.md", "Refunds take five days.\n\nGift cards cannot be returned.").unwrap();
    index.add("parcels.md", "Parcels ship from Oslo.").unwrap();
    let model = ScriptedModel::new([Step::text("Answer")]);
    let agent = librarian(index).plugin(model.clone()).build().await.unwrap();
    agent.session("ada", "chat").await.unwrap().turn(question).await.unwrap();
    model.requests()[0].messages.iter().map(|message| message.parts().text().into_owned()).collect()
}

#[tokio::test]
async fn matching_passage_follows_the_question() {
    let read = read_for("How long does a refund take?").await;
    assert_eq!(read[0], "How long does a refund take?");
    assert!(read[1].contains("From refunds.md: Refunds take five days."), "{read:?}");
    assert!(!read[1].contains("Oslo") && !read[1].contains("Gift"), "{read:?}");
}

#[tokio::test]
async fn question_with_no_match_is_sent_alone() {
    for question in ["Hello", "?!", "\"", "Osl*"] {
        assert_eq!(read_for(question).await, [question]);
    }
}

#[tokio::test]
async fn query_syntax_in_a_question_is_only_words() {
    let long = format!("Oslo {}", "and so on ".repeat(2000));
    for question in ["Oslo NOT parcels", "\"Oslo", "nope: Oslo", "NEAR(Oslo", "Oslo'); DROP TABLE passages; --", &long]
    {
        assert!(read_for(question).await[1].contains("Parcels ship from Oslo."), "{question}");
    }
}
