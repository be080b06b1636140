ingot_test(ingot_ir_test
  SOURCES builder_test.cpp decompose_test.cpp interpreter_test.cpp slabs_test.cpp text_test.cpp traits_test.cpp
          verify_test.cpp
  LIBRARIES ingot_ir ingot_ir_text
)
