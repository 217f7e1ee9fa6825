//! A flame graph: one SVG with its own script. Names are only ever the text of its elements.

use std::hash::BuildHasher;
use std::io::{self, Write};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Function, Kind, Profile, printable};

const SCRIPT: &str = include_str!("flame.js");
const ROW: usize = 17;
/// The room above the frames, and below them.
const TOP: usize = 44;
const BOTTOM: usize = 28;
/// Labels are first cut for this many letters across the picture. The script fits them to the window.
const LETTERS: f64 = 165.0;
/// Past this many frames, the narrowest are left out.
const MAX_DRAWN: usize = 100_000;

struct Node<'a> {
    function: &'a Function,
    depth: usize,
    weight: u128,
    children: Vec<usize>,
}

/// Of text that is [`printable`].
fn markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn xml(text: &str) -> String {
    markup(&printable(text))
}

fn colour(function: &Function) -> String {
    let shade = FxBuildHasher.hash_one(&function.name) >> 8;
    let (hue, saturation) = match function.kind {
        _ if function.name.starts_with('[') => (0, 0),
        Kind::Root => (220, 15),
        Kind::Kernel => (200 + shade % 25, 70),
        Kind::Inlined => (45 + shade % 15, 85),
        Kind::User => (8 + shade % 28, 90),
    };
    format!("hsl({hue},{saturation}%,{}%)", 66 + shade / 32 % 12)
}

/// The root comes first. The lines of one function are one frame.
fn tree<'a>(profile: &'a Profile, root: &'a Function) -> Vec<Node<'a>> {
    let mut nodes =
        vec![Node { function: root, depth: 0, weight: profile.total(), children: Vec::new() }];
    // Names can be long, so each is compared once.
    let mut numbers = FxHashMap::default();
    let number =
        |(at, it): (usize, &'a Function)| *numbers.entry((&it.name, it.kind)).or_insert(at);
    let numbers: Vec<usize> = profile.frames.iter().enumerate().map(number).collect();
    let mut places = FxHashMap::default();
    for stack in profile.stacks.iter().filter(|stack| stack.weight > 0) {
        stack.frames.iter().rev().fold(0, |parent, &at| {
            let function = &profile.frames[at as usize];
            let own = *places.entry((parent, numbers[at as usize])).or_insert(nodes.len());
            if own == nodes.len() {
                nodes.push(Node {
                    function,
                    depth: nodes[parent].depth + 1,
                    weight: 0,
                    children: Vec::new(),
                });
                nodes[parent].children.push(own);
            }
            nodes[own].weight += stack.weight;
            own
        });
    }
    nodes
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let root = Function { name: "all".into(), kind: Kind::Root, ..Function::default() };
    let nodes = tree(profile, &root);
    let mut weights: Vec<u128> = nodes.iter().map(|node| node.weight).collect();
    weights.sort_unstable_by(|one, other| other.cmp(one));
    let (least, total) =
        (weights.get(MAX_DRAWN).map_or(0, |weight| weight + 1), weights[0].max(1) as f64);
    let is_drawn = |node: &Node<'_>| node.weight >= least || node.depth == 0;
    let rows = nodes.iter().filter(|it| is_drawn(it)).map(|node| node.depth + 1).max().unwrap_or(1);
    let (height, title) = (
        TOP + rows * ROW + BOTTOM,
        xml(&format!("{}: {}", profile.title, profile.amount(weights[0]))),
    );
    write!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{height}" font-family="monospace" font-size="12">
<title>{title}</title>
<style>#frames g {{ cursor: pointer }} #frames g:hover rect {{ stroke: #000 }} #frames rect {{ height: 16px; stroke: #fff; stroke-width: .5 }}
.found rect {{ fill: #d9f !important }} .caller {{ opacity: .55 }} .hidden {{ display: none }} #reset {{ cursor: pointer; fill: #05c }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="50%" y="24" text-anchor="middle" font-size="16">{title}</text>
<text id="reset" x="280" y="24" class="hidden">Reset zoom</text>
<foreignObject x="8" y="6" width="260" height="30"><input xmlns="http://www.w3.org/1999/xhtml" id="search" type="search" placeholder="Search (Ctrl-F)" style="width: 250px"/></foreignObject>
<text id="matched" x="99%" y="24" text-anchor="end"></text>
<text id="details" x="8" y="{}"></text>
<g id="frames">
"##,
        height - 9
    )?;
    let mut pending = vec![(0, 0_u128)];
    while let Some((at, start)) = pending.pop() {
        let Node { function, depth, weight, children } = &nodes[at];
        let (x, width, y) =
            (start as f64 / total, *weight as f64 / total, height - BOTTOM - (depth + 1) * ROW);
        let (name, letters) = (printable(&function.name), (width * LETTERS) as usize);
        let label: String =
            if letters < 3 { String::new() } else { name.chars().take(letters).collect() };
        let inlined = (function.kind == Kind::Inlined).then_some("inlined");
        let place =
            inlined.into_iter().chain(function.file.as_deref()).chain(function.dso.as_deref());
        let place: String = place.map(|it| format!(", {}", xml(it))).collect();
        writeln!(
            out,
            r#"<g data-x="{x}" data-w="{width}" data-n="{}"><title>{} ({}, {:.2}%{place})</title><rect x="{:.4}%" y="{y}" width="{:.4}%" height="16" fill="{}"/><text x="{:.4}%" dx="3" y="{}">{}</text></g>"#,
            name.encode_utf16().count(),
            markup(&name),
            xml(&profile.amount(*weight)),
            100.0 * width,
            100.0 * x,
            100.0 * width,
            colour(function),
            100.0 * x,
            y + 12,
            markup(&label)
        )?;
        let mut children: Vec<usize> =
            children.iter().copied().filter(|&it| is_drawn(&nodes[it])).collect();
        children.sort_by_key(|&it| &nodes[it].function.name);
        let mut end = start + children.iter().map(|&it| nodes[it].weight).sum::<u128>();
        pending.extend(children.into_iter().rev().map(|it| {
            end -= nodes[it].weight;
            (it, end)
        }));
    }
    writeln!(out, "</g>\n<script><![CDATA[\n{SCRIPT}]]></script>\n</svg>")
}
