<?php

// Runs `churning.php` for the given milliseconds of CPU time.

require 'burning.php';
require 'churning.php';

$round = 0;
Burning\repeat($argv[1], function () use (&$round) {
    Churn\cycles();
    Churn\compiling(++$round);
    Churn\switching();
    Churn\assigning($round);
});
