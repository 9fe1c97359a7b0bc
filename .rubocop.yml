AllCops:
  NewCops: enable
  SuggestExtensions: false
  TargetRubyVersion: 3.1

Style/StringLiterals:
  EnforcedStyle: double_quotes

Style/DocumentDynamicEvalDefinition:
  Enabled: false

Style/NumericPredicate:
  Enabled: false

Metrics/AbcSize:
  Max: 32

Metrics/ClassLength:
  Max: 120

Metrics/CyclomaticComplexity:
  Max: 11

Metrics/PerceivedComplexity:
  Max: 11

Metrics/MethodLength:
  Max: 15
