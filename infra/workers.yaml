AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  Example workers for Headcount. A queue, its dead-letter queue, and an Auto Scaling group that runs headcount-agent.

Metadata:
  # Image is a String, so that it can also name an SSM parameter.
  cfn-lint: {config: {ignore_checks: [W2506]}}
  AWS::CloudFormation::Interface:
    ParameterGroups:
      - Label: {default: Names}
        Parameters: [Nickname, DeploymentTag, HeadcountStack, PoolName]
      - Label: {default: The work}
        Parameters: [AgentUrl, UserData, Slots, MaxReceives]
      - Label: {default: The machines}
        Parameters: [Image, InstanceType, MaxSize, Subnets, SecurityGroups, SshKey]

Parameters:
  Nickname:
    Type: String
    Default: workers
    Description: The instances' Name tag.
    AllowedPattern: '^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$'
    ConstraintDescription: must be 1 to 64 letters, digits, dots, hyphens or underscores
  DeploymentTag:
    Type: String
    Default: development
    Description: The Deployment tag of the queues and the instances.
    AllowedPattern: '^[A-Za-z0-9 _.:/=+@-]{1,256}$'
    ConstraintDescription: must be 1 to 256 letters, digits, spaces or any of _.:/=+@-
  HeadcountStack:
    Type: String
    Default: headcount
    Description: The name of the Headcount stack that will steer these workers. It need not exist yet.
    AllowedPattern: '^[A-Za-z][A-Za-z0-9-]{0,127}$'
    ConstraintDescription: must be a stack's name
  PoolName:
    Type: String
    Default: ""
    Description: The pool's name, if it is not that stack's name.
    AllowedPattern: '^[A-Za-z0-9_.-]{0,128}$'
    ConstraintDescription: must be at most 128 letters, digits, dots, hyphens or underscores
  AgentUrl:
    Type: String
    Description: >-
      Where instances fetch headcount-agent, built for their architecture, as s3://BUCKET/KEY or https://HOST/PATH.
    AllowedPattern: '^(s3|https)://[A-Za-z0-9.:-]+/[A-Za-z0-9_./%+=~@-]+$'
    ConstraintDescription: must be s3://BUCKET/KEY or https://HOST/PATH, with no query
  UserData:
    Type: String
    Default: ""
    Description: >-
      Bash commands, run as root before the agent starts. They should install /usr/local/bin/headcount-job, which is
      given each message on standard input. Without that program the agent is not started, and no message is taken.
  Slots:
    Type: Number
    Default: 1
    Description: The jobs that one instance runs at once. Give the Headcount stack the same number.
    MinValue: 1
    MaxValue: 10000
  MaxReceives:
    Type: Number
    Default: 5
    Description: The tries that a message gets before it moves to the dead-letter queue.
    MinValue: 1
    MaxValue: 1000
  Image:
    Type: String
    Default: resolve:ssm:/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64
    Description: An image with systemd, cloud-init, curl and the AWS CLI, as ami-ID or resolve:ssm:PARAMETER.
    AllowedPattern: '^(ami-[0-9a-f]+|resolve:ssm:\S+)$'
    ConstraintDescription: must be ami-ID or resolve:ssm:PARAMETER
  InstanceType:
    Type: String
    Default: t3.micro
    Description: It must suit the image's architecture.
    AllowedPattern: '^[a-z0-9-]+\.[a-z0-9-]+$'
    ConstraintDescription: must be an instance type, as in t3.micro
  MaxSize:
    Type: Number
    Default: 20
    Description: The most instances that the group allows, whatever Headcount asks for.
    MinValue: 1
  Subnets:
    Type: CommaDelimitedList
    Default: ""
    Description: Subnet ids, from which SQS and DynamoDB can be reached. Empty means the default VPC.
  SecurityGroups:
    Type: CommaDelimitedList
    Default: ""
    Description: Security group ids. Empty means the VPC's default group.
  SshKey:
    Type: String
    Default: ""
    Description: The name of an EC2 key pair. Empty means no SSH login.

Conditions:
  HasSubnets: !Not [!Equals [!Join ["", !Ref Subnets], ""]]
  InUsEast1DefaultVpc: !And [!Not [!Condition HasSubnets], !Equals [!Ref AWS::Region, us-east-1]]
  InOtherDefaultVpc: !And [!Not [!Condition HasSubnets], !Not [!Equals [!Ref AWS::Region, us-east-1]]]
  HasSecurityGroups: !Not [!Equals [!Join ["", !Ref SecurityGroups], ""]]
  HasPoolName: !Not [!Equals [!Ref PoolName, ""]]
  HasSshKey: !Not [!Equals [!Ref SshKey, ""]]
  AgentInS3: !Equals [!Select [0, !Split ["://", !Ref AgentUrl]], s3]

# No resource has a fixed name, so an account can hold any number of these stacks.
Resources:
  Queue:
    Type: AWS::SQS::Queue
    Properties:
      # The agent renews this while a job runs, so it is only the time until a failed or lost job is tried again.
      VisibilityTimeout: 60
      MessageRetentionPeriod: 345600
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        maxReceiveCount: !Ref MaxReceives
      Tags: [{Key: Deployment, Value: !Ref DeploymentTag}]

  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true
      Tags: [{Key: Deployment, Value: !Ref DeploymentTag}]

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ec2.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: agent
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: OwnQueue
                Effect: Allow
                Action: [sqs:GetQueueAttributes, sqs:ReceiveMessage, sqs:ChangeMessageVisibility, sqs:DeleteMessage]
                Resource: !GetAtt Queue.Arn
              - Sid: OwnRecord
                Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:UpdateItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${HeadcountStack}-state
                Condition:
                  ForAllValues:StringEquals:
                    dynamodb:LeadingKeys: ["${ec2:SourceInstanceARN}"]
              - Sid: PoolTerms
                Effect: Allow
                Action: [dynamodb:GetItem]
                Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${HeadcountStack}-state
                Condition:
                  ForAllValues:StringEquals:
                    dynamodb:LeadingKeys: [!If [HasPoolName, !Sub "terms#${PoolName}", !Sub "terms#${HeadcountStack}"]]
        - !If
          - AgentInS3
          - PolicyName: install
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action: [s3:GetObject]
                  Resource: !Sub
                    - arn:${AWS::Partition}:s3:::${Object}
                    - Object: !Select [1, !Split ["://", !Ref AgentUrl]]
          - !Ref AWS::NoValue

  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref Role]

  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: !Ref Image
        InstanceType: !Ref InstanceType
        IamInstanceProfile: {Arn: !GetAtt Profile.Arn}
        KeyName: !If [HasSshKey, !Ref SshKey, !Ref AWS::NoValue]
        SecurityGroupIds: !If [HasSecurityGroups, !Ref SecurityGroups, !Ref AWS::NoValue]
        MetadataOptions: {HttpTokens: required}
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            set -euo pipefail
            export AWS_REGION=${AWS::Region}
            mkdir -p /etc/headcount
            id headcount || useradd --system --create-home headcount

            agent=/usr/local/bin/headcount-agent
            case '${AgentUrl}' in
              s3:*) aws s3 cp '${AgentUrl}' $agent ;;
              *) curl --fail --silent --show-error --location --retry 5 --output $agent '${AgentUrl}' ;;
            esac
            chmod 755 $agent

            pool='${PoolName}'
            [ -n "$pool" ] || pool='${HeadcountStack}'
            cat > /etc/headcount/agent.env <<END
            AWS_REGION=${AWS::Region}
            HEADCOUNT_POOL=$pool
            HEADCOUNT_STATE=dynamodb://${HeadcountStack}-state
            QUEUE=${Queue}
            SLOTS=${Slots}
            END

            cat > /etc/systemd/system/headcount-agent.service <<'END'
            # Runs headcount-agent as the user `headcount`. /etc/headcount/agent.env sets AWS_REGION, HEADCOUNT_POOL,
            # HEADCOUNT_STATE, QUEUE and SLOTS, and /usr/local/bin/headcount-job does one job.
            [Unit]
            Description=Headcount agent
            Wants=network-online.target
            After=network-online.target
            StartLimitIntervalSec=0

            [Service]
            User=headcount
            EnvironmentFile=/etc/headcount/agent.env
            ExecStart=/usr/local/bin/headcount-agent run --queue ${!QUEUE} --slots ${!SLOTS} -- /usr/local/bin/headcount-job
            Restart=always
            RestartSec=5
            # Only the agent is signalled. It lets its jobs finish, and its reaper sees to them if it crashes.
            KillMode=process
            TimeoutStopSec=infinity
            # One job that runs out of memory must not stop the others.
            OOMPolicy=continue
            # The lock here makes a restarted agent wait for what the last one started.
            RuntimeDirectory=headcount
            RuntimeDirectoryPreserve=yes

            [Install]
            WantedBy=multi-user.target
            END

            cat > /etc/headcount/setup <<'END_OF_USER_DATA'
            ${UserData}
            END_OF_USER_DATA
            bash -e /etc/headcount/setup

            job=/usr/local/bin/headcount-job
            if [ ! -s $job ]; then
              echo "headcount-agent is not started, as there is no $job; install it through UserData" >&2
              exit 1
            fi
            chmod 755 $job
            systemctl daemon-reload
            systemctl enable --now --no-block headcount-agent

  Group:
    Type: AWS::AutoScaling::AutoScalingGroup
    Properties:
      # No DesiredCapacity: a deploy would put it back, under the scaler's feet.
      MinSize: "0"
      MaxSize: !Ref MaxSize
      LaunchTemplate:
        LaunchTemplateId: !Ref LaunchTemplate
        Version: !GetAtt LaunchTemplate.LatestVersionNumber
      VPCZoneIdentifier: !If [HasSubnets, !Ref Subnets, !Ref AWS::NoValue]
      AvailabilityZones: !If [InOtherDefaultVpc, !GetAZs "", !Ref AWS::NoValue]
      # The zone use1-az3, which is us-east-1e in most accounts, has no t3 and few other recent types.
      AvailabilityZoneIds: !If
        - InUsEast1DefaultVpc
        - [use1-az1, use1-az2, use1-az4, use1-az5, use1-az6]
        - !Ref AWS::NoValue
      Tags:
        - {Key: Name, Value: !Ref Nickname, PropagateAtLaunch: true}
        - {Key: Deployment, Value: !Ref DeploymentTag, PropagateAtLaunch: true}

Outputs:
  Queue:
    Description: The Headcount stack's Queue parameter.
    Value: !Ref Queue
  Group:
    Description: The Headcount stack's Group parameter.
    Value: !Ref Group
  DeadLetters:
    Description: Where messages go that have failed MaxReceives times.
    Value: !Ref DeadLetters
