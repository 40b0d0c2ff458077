//! Decoding bytes of any encoding.

use encoding_rs::{EUC_KR, GBK, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};
use keelwork_support::text::decode;

#[test]
fn legacy_encodings_are_recognised() {
    for (encoding, text) in [
        (SHIFT_JIS, "// 在庫が足りないときは注文を止めます\nint n;\n"),
        (GBK, "# 库存不足时停止订单，并且通知管理员\n"),
        (EUC_KR, "# 재고가 부족하면 주문을 중단합니다\n"),
        (WINDOWS_1251, "имя;город\nОльга;Самара\n"),
        (WINDOWS_1250, "jméno;město\nJiří;Přerov\n"),
        (WINDOWS_1252, "name;town\nZoë;Zürich\n"),
        (WINDOWS_1252, "tea costs £5, and cake £7\n"),
        (WINDOWS_1252, "Tromsø\n"),
    ] {
        let bytes = encoding.encode(text).0;
        let decoded = decode(&bytes, None);
        assert_eq!((&*decoded.text, decoded.is_unicode()), (text, false), "{}", encoding.name());
    }
}

#[test]
fn a_mark_outranks_a_declaration_and_that_a_guess() {
    assert_eq!(decode("\u{feff}é".as_bytes(), Some(WINDOWS_1251)).text, "é");
    assert_eq!(decode(b"caf\xe9", Some(WINDOWS_1251)).text, "cafй");
    assert_eq!(decode(b"\0h\0i", None).text, "hi");
}

#[test]
fn a_stray_byte_in_utf8_is_damage_and_not_another_encoding() {
    let decoded = decode(b"Zo\xc3\xab\r\nZ\xfcrich\r\n", None);
    assert_eq!((&*decoded.text, decoded.first_bad_line()), ("Zoë\r\nZ\u{fffd}rich\r\n", Some(2)));
}
