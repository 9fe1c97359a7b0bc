// Starts the JVM that it is linked to, and runs a class: java_host CLASS OPTION...
#include <jni.h>

int main(int count, char **words) {
    JavaVMOption options[16] = {0};
    for (int index = 2; index < count; index++) options[index - 2].optionString = words[index];
    JavaVMInitArgs arguments = {.version = JNI_VERSION_1_8, .nOptions = count - 2, .options = options};
    JavaVM *machine;
    JNIEnv *env;
    if (JNI_CreateJavaVM(&machine, (void **)&env, &arguments)) return 1;
    jclass class = (*env)->FindClass(env, words[1]);
    jmethodID method = (*env)->GetStaticMethodID(env, class, "main", "([Ljava/lang/String;)V");
    jobject none = (*env)->NewObjectArray(env, 0, (*env)->FindClass(env, "java/lang/String"), NULL);
    (*env)->CallStaticVoidMethod(env, class, method, none);
    return (*env)->ExceptionCheck(env) || (*machine)->DestroyJavaVM(machine);
}
