//! The pool's limits. `tests/sharing.rs` and `tests/pressure.rs` run models on it.

use super::{Demand, Limits, Needs};
use crate::{
    backend::{ByPiece, Piece, Room},
    plan::PAGE,
};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// A page takes 1 MiB, a window page 5 and a bank 150.
fn card(free_bytes: Option<u64>, needs: Needs) -> Room {
    let piece_bytes = ByPiece::from_fn(|piece| match piece {
        Piece::Page => MIB,
        Piece::WindowPage => 5 * MIB * u64::from(needs.window.is_some()),
        Piece::Bank => 150 * MIB * u64::from(needs.banks > 0),
    });
    Room { free_bytes, is_system_memory: false, piece_bytes, most_pieces: ByPiece::from_fn(|_| usize::MAX) }
}

fn demand(needs: Needs) -> Demand {
    Demand {
        needs,
        context: 1 << 20,
        assured_context: 4096,
        is_context_asked: false,
        slots: 2,
        budget: None,
        activations: GIB,
    }
}

fn bytes(limits: &Limits, room: &Room) -> u64 {
    Piece::ALL.iter().map(|&piece| limits.pieces(piece, 0) as u64 * room.piece_bytes[piece]).sum()
}

const DENSE: Needs = Needs { window: None, banks: 0 };
const KINDS: [Needs; 3] = [DENSE, Needs { window: Some(1024), banks: 0 }, Needs { window: None, banks: 5 }];

#[test]
fn the_pool_takes_most_of_its_budget_and_never_more() {
    for needs in KINDS {
        let room = card(Some(11 * GIB), needs);
        let asked = |budget| Demand { budget: Some(budget), ..demand(needs) };
        for (demand, budget) in [(demand(needs), 8 * GIB), (asked(2 * GIB), 2 * GIB), (asked(100 * GIB), 9 * GIB)] {
            let limits = Limits::new(&demand, std::slice::from_ref(&room)).unwrap();
            assert!((budget * 9 / 10..=budget).contains(&bytes(&limits, &room)), "{limits:?}");
            assert_eq!(limits.context, (limits.pieces(Piece::Page, 0) - 1) * PAGE);
            assert!(limits.sequences(0) >= 1);
        }
    }
}

#[test]
fn the_default_budget_has_room_for_the_assured_contexts() {
    for needs in KINDS {
        let limits = Limits::new(&demand(needs), &[card(Some(GIB), needs)]).unwrap();
        assert!(limits.context >= 2 * 4096 && limits.sequences(0) >= 2, "{limits:?}");
        assert!(limits.pieces(Piece::Page, 9) >= 9 * 4096 / PAGE && limits.sequences(9) >= 9, "{limits:?}");
    }
}

#[test]
fn a_context_that_was_asked_for_bounds_the_memory_unless_a_budget_was_too() {
    let asked = Demand { context: 4096, is_context_asked: true, ..demand(DENSE) };
    let pages =
        |demand, slots| Limits::new(&demand, &[card(Some(80 * GIB), DENSE)]).unwrap().pieces(Piece::Page, slots);
    assert_eq!([pages(asked, 1), pages(asked, 7)], [5 * 65, 10 * 65]);
    assert_eq!(pages(Demand { budget: Some(GIB), ..asked }, 1), 1024);
}

#[test]
fn the_tightest_memory_and_the_largest_binding_set_the_context() {
    let context = |rooms: &[Room]| Limits::new(&demand(DENSE), rooms).unwrap().context;
    let roomy = || card(Some(100 * GIB), DENSE);
    let tight = || card(Some(2 * GIB), DENSE);
    assert_eq!(context(&[roomy()]), 1 << 20);
    assert_eq!(context(&[roomy(), tight()]), context(&[tight()]));
    assert_eq!(context(&[Room { most_pieces: ByPiece::from_fn(|_| 101), ..roomy() }]), 100 * PAGE);
}
