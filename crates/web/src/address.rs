//! Which addresses are public, after IANA's registries of special-purpose addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const SPECIAL_V4: [([u8; 4], u32); 16] = [
    ([0, 0, 0, 0], 8),        // this network, which reaches the local machine
    ([10, 0, 0, 0], 8),       // private
    ([100, 64, 0, 0], 10),    // carrier-grade NAT
    ([127, 0, 0, 0], 8),      // loopback
    ([168, 63, 129, 16], 32), // not in the registry, but Azure's platform services answer there
    ([169, 254, 0, 0], 16),   // link-local, with most clouds' metadata services
    ([172, 16, 0, 0], 12),    // private
    ([192, 0, 0, 0], 24),     // protocol assignments
    ([192, 0, 2, 0], 24),     // documentation
    ([192, 88, 99, 0], 24),   // 6to4 relays
    ([192, 168, 0, 0], 16),   // private
    ([198, 18, 0, 0], 15),    // benchmarking
    ([198, 51, 100, 0], 24),  // documentation
    ([203, 0, 113, 0], 24),   // documentation
    ([224, 0, 0, 0], 4),      // multicast
    ([240, 0, 0, 0], 4),      // reserved, and broadcast
];

/// Whether `address` belongs to the public internet. One that stands for an IPv4 address is judged as that.
pub(crate) fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    !SPECIAL_V4.iter().any(|&(network, bits)| (address.to_bits() ^ u32::from_be_bytes(network)) >> (32 - bits) == 0)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let inner = |high: u16, low: u16| is_public_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        // IPv4-mapped, NAT64 and 6to4.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            inner(high, low)
        }
        // Protocol assignments, Teredo among them, and documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] => false,
        // An ISATAP tunnel delivers to the IPv4 address at the end.
        [0x2000..0x4000, _, _, _, 0 | 0x200, 0x5efe, high, low] => inner(high, low),
        // Only this block is assigned to the public, so all else is refused without being listed.
        [0x2000..0x4000, ..] => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_are(public: bool, addresses: &str) {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), public, "{address}");
        }
    }

    #[test]
    fn special_ipv4_blocks_are_refused_from_end_to_end() {
        all_are(
            false,
            "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.255
             168.63.129.16 169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1
             192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255 198.51.100.7 203.0.113.7 224.0.0.1
             239.255.255.255 240.0.0.0 255.255.255.255",
        );
    }

    #[test]
    fn their_neighbours_are_public() {
        all_are(
            true,
            "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 168.63.129.17
             169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255 192.169.0.0
             198.17.255.255 198.20.0.0 223.255.255.255 2001:200::1 2001:db9::1 2a00::1 3fff:1000::1",
        );
    }

    #[test]
    fn ipv6_outside_global_unicast_is_refused() {
        all_are(
            false,
            ":: ::1 ::11.0.0.1 ::ffff:0:11.0.0.1 64:ff9b:1::b00:1 100::1 fc00::1 fd00::1 fe80::1 fec0::1 ff02::1
             5f00::1 2001::1 2001:1ff::1 2001:db8::1 3fff::1",
        );
    }

    #[test]
    fn embedded_ipv4_is_judged_as_itself() {
        all_are(false, "::ffff:127.0.0.1 64:ff9b::10.0.0.1 2002:c0a8:101::1 2a00::5efe:10.0.0.1");
        all_are(true, "::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::1 2a00::5efe:11.0.0.1");
    }
}
