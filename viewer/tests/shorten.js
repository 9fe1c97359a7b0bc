// How names of each language are shortened, with room counted in letters.

import assert from "node:assert/strict";
import { test } from "node:test";
import { cutMiddle, shortenName } from "#model/shorten.js";

const within = (letters) => (text) => [...text].length <= letters;

const EXAMPLES = {
  "com.sun.tools.javac.comp.Attr.visitApply": {
    40: "com.sun.tools.javac.comp.Attr.visitApply",
    30: "com…javac.comp.Attr.visitApply",
    19: "com…Attr.visitApply",
    15: "Attr.visitApply",
    12: "visitApply",
    6: "visit…",
  },
  "com.sun.Main.compile([Ljava/lang/String;)Lcom/sun/Main$Result;": { 20: "com…Main.compile(…)" },
  "org.example.AbstractSingletonProxyFactoryBean.create": { 20: "Abstra…ryBean.create" },
  "std::vector<std::pair<int, a::B>, std::allocator<int> >::push_back(int const&)": {
    30: "std::vector<…>::push_back(…)",
    17: "vector::push_back",
  },
  "llvm::detail::Set<a::B>::operator<<(llvm::Stream&)": { 25: "Set<…>::operator<<(…)" },
  "std::operator< <char, std::char_traits<char> >": { 20: "std::operator< <…>" },
  "(anonymous namespace)::Parser::parse": { 15: "Parser::parse" },
  "<alloc::vec::Vec<T> as core::iter::FromIterator<T>>::from_iter": { 20: "Vec<T>::from_iter" },
  "tokio::runtime::task::Harness<T, S>::poll::{{closure}}": { 30: "Harness<…>::poll::{{closure}}" },
  "github.com/acme/shop/cart.(*Basket).Total": { 24: "github…(*Basket).Total" },
  "hashbrown::raw::RawTable<T, A>::reserve::<shop::Cart>": { 24: "RawTable<…>::reserve<…>" },
  "org.shop.Cart$$Lambda/0x000078e2c8001234.apply": { 24: "org…Cart$$Lambda.apply" },
  "ActiveRecord::Relation::QueryMethods#where": { 20: "QueryMethods#where" },
  "Loader.exec_module (importlib/_bootstrap.py)": { 20: "Loader.exec_module" },
  "libjvm.so.1.2.3+0x5d80": { 15: "libjvm.…+0x5d80" },
};

test("a long name keeps its class and its method", () => {
  for (const [name, byRoom] of Object.entries(EXAMPLES)) {
    for (const [letters, short] of Object.entries(byRoom)) {
      assert.equal(shortenName(name, within(letters)), short);
    }
  }
});

test("any name fits any room, and is not lost while there is some", () => {
  const odd = [
    "<<<a",
    "a>::b)",
    "::",
    "...",
    "a.",
    "<a as b",
    "𝔞𝔟𝔠𝔡𝔢𝔣𝔤𝔥𝔦𝔧𝔨",
    "[a (b] c)",
    "{{a}}::{b}",
  ];
  for (const name of [...Object.keys(EXAMPLES), ...odd]) {
    for (let letters = 2; letters <= name.length; letters++) {
      for (const short of [shortenName, cutMiddle].map((cut) => cut(name, within(letters)))) {
        assert.ok(short && within(letters)(short), `${name} in ${letters}: ${short}`);
        assert.doesNotMatch(short, /\p{Surrogate}/u);
      }
    }
  }
});
