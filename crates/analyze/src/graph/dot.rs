//! This module writes a graph for Graphviz. Every name is escaped, so none can change the drawing.

use petgraph::dot::{Config, Dot};
use petgraph::graph::{DiGraph, EdgeReference, NodeIndex};

use super::{Edge, Graph};
use crate::End;

/// As a quoted string. Graphviz also reads entities in a label.
fn label(text: impl ToString) -> String {
    let escaped = text.to_string().replace('&', "&amp;").replace('\\', "\\\\").replace('"', "\\\"");
    format!("label = \"{escaped}\" ")
}

impl Graph {
    /// In the DOT language. An edge is dashed if its pairs of addresses differ in what they may use.
    pub fn dot(&self) -> String {
        let mut graph = DiGraph::<&End, Edge>::new();
        for end in &self.ends {
            graph.add_node(end);
        }
        let node = |end| NodeIndex::new(self.ends.partition_point(|other| other < end));
        for edge in self.edges() {
            graph.add_edge(node(edge.client), node(edge.server), edge);
        }
        let edge = |_, edge: EdgeReference<Edge>| {
            let Edge { any, every, .. } = edge.weight();
            label(any) + if any == every { "" } else { "style = dashed " }
        };
        let end =
            |_, (_, end): (_, &&End)| label(end) + if end.is_pods() { "shape = box " } else { "" };
        let config = [Config::EdgeNoLabel, Config::NodeNoLabel];
        format!("{:?}", Dot::with_attr_getters(&graph, &config, &edge, &end))
    }
}
