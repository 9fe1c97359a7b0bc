<?php

// SQLite calls back into PHP, and a regular expression runs as code that PCRE has compiled.

require 'burning.php';

$database = new SQLite3(':memory:');
$database->createFunction('slow', fn () => Burning\burn(300));
$database->querySingle('SELECT slow()');

$text = str_repeat('some words and someone@example.com ', 20000);
Burning\repeat(300, fn () => preg_match_all('/\w+@\w+\.org/', $text));
