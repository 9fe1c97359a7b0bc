<?php

// Burns 300 ms beneath 300 callbacks, each of which C has called.

require 'burning.php';

$descend = function (int $depth) use (&$descend): array {
    return $depth > 0 ? array_map($descend, [$depth - 1]) : [Burning\burn(300)];
};
$descend(300);
