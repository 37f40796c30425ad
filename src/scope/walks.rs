//! What takes a walk through a tree: sums, snapshots, and the end of a turn in which scopes have completed.
//!
//! The numbers in comments are those of the invariants in [`tree`](super::tree).

use std::sync::Arc;
use std::{iter, mem};

use super::node::{Id, Node};
use super::snapshot::{Line, Snapshot};
use super::tree::Tree;
use super::turn::Turn;

impl Tree {
    /// A scope and all below it, depth first. It leaves out the subtrees that are not `wanted`.
    pub(super) fn walk(&self, top: Id, wanted: fn(&Node) -> bool) -> Vec<Id> {
        let (mut visited, mut to_visit) = (Vec::new(), vec![top]);
        while let Some(id) = to_visit.pop() {
            visited.push(id);
            let children = self.nodes[id].children.iter().rev();
            to_visit.extend(children.filter(|&&child| wanted(&self.nodes[child])));
        }
        visited
    }

    /// A scope, and then each one above it.
    pub(super) fn lineage(&self, id: Id) -> impl Iterator<Item = Id> {
        iter::successors(Some(id), |&id| self.nodes[id].parent)
    }

    pub(super) fn open_below(&self, top: Id) -> u64 {
        let ids = self.walk(top, |node| !node.is_finished);
        ids.into_iter().map(|id| self.nodes[id].shared.registry.peek().open).sum()
    }

    /// Each scope is counted, and not only read, so that by (2) the sum is never falsely zero.
    pub(super) fn held_below(&mut self, top: Id, turn: &mut Turn) -> u64 {
        let mut sum = 0;
        for id in self.walk(top, |node| node.is_holding) {
            self.count(id, turn);
            sum += self.nodes[id].tally.held;
        }
        sum
    }

    fn lines(&mut self, ids: &[Id], turn: &mut Turn) -> Arc<[Line]> {
        let line = |&id| {
            self.count(id, turn);
            self.nodes[id].line()
        };
        ids.iter().map(line).collect()
    }

    pub(super) fn snapshot(&mut self, id: Id, turn: &mut Turn) -> Snapshot {
        let lines = self.lines(&self.walk(id, |_| true), turn);
        self.nodes[id].snapshot(lines, 0, turn.now())
    }

    /// Completes the scopes that were waiting only for one that has completed in this turn (4).
    fn complete_followers(&mut self, turn: &mut Turn) {
        let mut next = 0;
        while let Some(&id) = turn.finished.get(next) {
            next += 1;
            let children = self.nodes.get(id).map(|node| Vec::from_iter(node.children.clone()));
            for child in children.unwrap_or_default() {
                if !self.nodes[child].is_complete() {
                    self.pass_up(child, turn);
                }
            }
        }
    }

    /// Gives each scope that has finished in this turn its report. Call it at the end of every turn.
    pub(super) fn report_finished(&mut self, turn: &mut Turn) {
        while !turn.finished.is_empty() {
            self.complete_followers(turn);
            let mut finished = mem::take(&mut turn.finished);
            finished.retain(|&id| self.nodes.contains(id));
            // The highest go first, because their walk also serves the scopes below them.
            finished.sort_by_key(|&id| self.nodes[id].shared.depth);
            for top in finished {
                if self.nodes[top].reports_owed().is_empty() {
                    continue;
                }
                let ids = self.walk(top, |_| true);
                let (lines, now) = (self.lines(&ids, turn), turn.now());
                for (index, id) in ids.into_iter().enumerate() {
                    let node = &mut self.nodes[id];
                    for cell in node.reports_owed() {
                        cell.fill(|| node.snapshot(lines.clone(), index, now), &mut turn.wakers);
                    }
                }
            }
        }
    }
}
