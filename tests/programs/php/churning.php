<?php

// Work that makes and frees code, objects and stacks as fast as it can, for `churn.php`.

namespace Churn;

class Node
{
    public mixed $next = null;

    public function __destruct()
    {
        $this->next = \str_repeat('x', 40);
    }

    public function __call(string $name, array $arguments): int
    {
        return \count($arguments);
    }
}

function cycles(): void
{
    for ($index = 0; $index < 300; $index++) {
        $node = new Node();
        $node->next = [$node, "text $index"];
        $node->missing($index);
    }
    \gc_collect_cycles();
}

/** Each file's one function is named after that file, and is freed with it or soon after. */
function compiling(int $round): void
{
    $name = $round % 2 ? 'odd' : 'even';
    $source = "return new class { function $name() { return array_sum(range(1, 99)); } };";
    if (!\is_file("$name.php")) {
        \file_put_contents("$name.php", "<?php $source");
    }
    (include "$name.php")->$name();
    for ($index = 0; $index < 10; $index++) {
        eval("\$total = 0; foreach (range(1, $index + 50) as \$it) { \$total += \$it; }");
    }
}

function descend(int $depth): \Generator
{
    yield $depth;
    if ($depth > 0) {
        yield from descend($depth - 1);
    }
}

function switching(): void
{
    $fiber = new \Fiber(function () {
        foreach (descend(80) as $depth) {
            \Fiber::suspend($depth);
        }
        throw new \LogicException();
    });
    try {
        for ($fiber->start(); true;) {
            $fiber->resume();
        }
    } catch (\LogicException) {
    }
}

/** The types keep changing, so traces are left by their side exits. */
function assigning(int $round): void
{
    $values = [1, 2.5, "text $round", [$round], null, new \stdClass()];
    for ($index = 0; $index < 2000; $index++) {
        $value = $values[($index + $round) % 6];
        $copy = $value;
    }
    \array_map('md5', \array_map(fn ($it) => \gettype($it), $values));
}
