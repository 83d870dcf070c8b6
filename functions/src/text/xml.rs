//! An XML document as a flat list of nodes, so that no depth of nesting needs recursion.

use std::error::Error;
use std::ops::Range;

use quayside_types::Result;
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeKind {
    Element,
    Attribute,
    Text,
}

struct Node {
    kind: NodeKind,
    name: Vec<u8>,
    parent: usize,
    /// The number of the first node that is not within this one.
    end: usize,
    /// A span of [`Document::values`] for an attribute, and else of [`Document::content`].
    text: Range<usize>,
}

/// Nodes are numbered in the order in which they start. Node 0 is the document.
pub(super) struct Document {
    nodes: Vec<Node>,
    content: String,
    values: String,
}

type Malformed = Box<dyn Error>;

impl Document {
    /// The outer error stops the statement, and the inner one is the text's fault.
    pub(super) fn parse(xml: &str) -> Result<Result<Self, Malformed>> {
        let marks = xml.bytes().filter(|byte| b"<=".contains(byte)).count();
        crate::limits::spend(xml.len(), 2 * xml.len() + 4 * marks * size_of::<Node>())?;
        Ok(Self::read(xml))
    }

    fn read(xml: &str) -> Result<Self, Malformed> {
        let mut reader = Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        let mut document = Self { nodes: Vec::new(), content: String::new(), values: String::new() };
        let mut open = document.add(NodeKind::Element, b"", 0, 0..0);
        // Where the text since the last tag starts, and whether it is only the layout's white space.
        let (mut start, mut is_layout) = (0, true);
        loop {
            let event = reader.read_event()?;
            let piece = match &event {
                Event::Text(text) => Some(text.xml10_content()?),
                Event::CData(text) => Some(text.xml10_content()?),
                Event::GeneralRef(name) => {
                    Some(unescape(&format!("&{};", name.decode()?))?.into_owned().into())
                }
                _ => None,
            };
            if let Some(piece) = piece {
                is_layout &= matches!(event, Event::Text(_)) && piece.trim_ascii().is_empty();
                document.content.push_str(&piece);
                continue;
            }
            if is_layout || open == 0 {
                document.content.truncate(start);
            } else {
                document.add(NodeKind::Text, b"", open, start..document.content.len());
            }
            (start, is_layout) = (document.content.len(), true);
            match event {
                Event::Start(tag) => {
                    open = document.add(NodeKind::Element, tag.name().as_ref(), open, start..start);
                    // The check for repeated names is quadratic.
                    for attribute in tag.attributes().with_checks(false) {
                        let (attribute, from) = (attribute?, document.values.len());
                        document.values.push_str(&unescape(str::from_utf8(&attribute.value)?)?);
                        document.add(
                            NodeKind::Attribute,
                            attribute.key.as_ref(),
                            open,
                            from..document.values.len(),
                        );
                    }
                }
                Event::End(_) => open = document.close(open),
                Event::Eof if open != 0 => return Err("an element is not closed".into()),
                Event::Eof if document.nodes.len() == 1 => return Err("it has no element".into()),
                Event::Eof => {
                    document.close(0);
                    return Ok(document);
                }
                _ => {}
            }
        }
    }

    fn add(&mut self, kind: NodeKind, name: &[u8], parent: usize, text: Range<usize>) -> usize {
        let number = self.nodes.len();
        self.nodes.push(Node { kind, name: name.to_vec(), parent, end: number + 1, text });
        number
    }

    /// Gives the element's parent.
    fn close(&mut self, element: usize) -> usize {
        (self.nodes[element].end, self.nodes[element].text.end) = (self.nodes.len(), self.content.len());
        self.nodes[element].parent
    }

    pub(super) fn parent(&self, node: usize) -> Option<usize> {
        (node > 0).then(|| self.nodes[node].parent)
    }

    pub(super) fn subtree(&self, node: usize) -> Range<usize> {
        node..self.nodes[node].end
    }

    /// Without a kind, every child but the attributes.
    pub(super) fn children(
        &self,
        node: usize,
        kind: Option<NodeKind>,
        name: Option<&str>,
    ) -> impl Iterator<Item = usize> {
        let within = move |child: usize| (child < self.nodes[node].end).then_some(child);
        std::iter::successors(within(node + 1), move |child| within(self.nodes[*child].end)).filter(
            move |child| {
                let child = &self.nodes[*child];
                kind.map_or(child.kind != NodeKind::Attribute, |kind| kind == child.kind)
                    && name.is_none_or(|name| name.as_bytes() == child.name)
            },
        )
    }

    pub(super) fn text(&self, node: usize) -> &str {
        let Node { kind, text, .. } = &self.nodes[node];
        &(if *kind == NodeKind::Attribute { &self.values } else { &self.content })[text.clone()]
    }
}
