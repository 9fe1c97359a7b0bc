<?php

// Functions of each kind, for `tree.php`.

namespace Shop;

use function Burning\{burn, repeat};

class Cart
{
    public function total(): void
    {
        (function () {
            burn(300); // in a closure
        })();
    }
}

function sorting(): void
{
    $pair = [2, 1];
    usort($pair, function ($one, $other) {
        burn(300);
        return $one <=> $other;
    });
}

function inner(): \Generator
{
    yield 1;
    burn(300);
}

function middle(): \Generator
{
    yield from inner();
}

function outer(): \Generator
{
    yield from middle();
}

function in_fiber(): void
{
    \Fiber::suspend();
    foreach (outer() as $unused) {
    }
}

function resuming(): void
{
    $fiber = new \Fiber(in_fiber(...));
    $fiber->start();
    $fiber->resume();
}

/** From 8.4 `implode` is called without a frame. */
function joining(): void
{
    $words = range(1, 5000);
    repeat(300, fn () => \implode(' ', $words));
}
